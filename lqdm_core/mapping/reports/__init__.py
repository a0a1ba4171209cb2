"""Events, photos and alerts: all of the report node but ROS."""
