"""A ray caster for floors, spills and glass, with exact ground truth."""
