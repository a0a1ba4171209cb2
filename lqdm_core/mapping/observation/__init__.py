"""Lays one mask on the floor."""
