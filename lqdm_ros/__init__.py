"""The ROS 2 nodes and tools: thin layers over lqdm_core."""
