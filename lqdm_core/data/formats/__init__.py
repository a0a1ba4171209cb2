"""A module for each family of label formats. Its `find` gives a Layout, or None."""
