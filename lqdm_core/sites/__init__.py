"""Hazards as things with ids, which belong to a site, and are stored and reported."""
