"""The velocity filter: all of the guard node but ROS."""
