"""Corrects a camera's mounting and stamps, from the floor's motion."""
