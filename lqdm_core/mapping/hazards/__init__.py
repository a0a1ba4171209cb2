"""The list of hazards, and the rules by which one begins, changes and ends."""
