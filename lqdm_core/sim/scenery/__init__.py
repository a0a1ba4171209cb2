"""What random scenes are made of."""
