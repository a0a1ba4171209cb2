"""The ROS nodes: each converts messages, calls lqdm_core and publishes."""
