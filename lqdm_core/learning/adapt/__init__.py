"""Learning a floor from one dry lap."""
