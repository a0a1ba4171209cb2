"""Which site the robot is in, the saved map, and the operator's commands."""
