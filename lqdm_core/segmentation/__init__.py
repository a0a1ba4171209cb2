"""From an image to masks: all of the segmentation node but ROS."""
