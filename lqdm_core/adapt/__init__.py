"""Learns a floor from a dry lap, with no labels."""
