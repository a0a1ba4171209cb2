"""Finds a camera's mounting and time offset from how the floor moves through its pictures."""
