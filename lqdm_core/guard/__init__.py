"""A velocity filter that keeps the robot off hazards, and on floor that it has seen."""
