"""Recipes, losses, schedules and the Lightning loop."""
