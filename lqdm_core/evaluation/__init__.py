"""The papers' metrics and the robot metrics."""
