"""From masks and poses to a hazard map. Imports neither ROS nor torch."""
