"""From masks to hazards, costmaps and reports: all of the hazard and report nodes but ROS."""
