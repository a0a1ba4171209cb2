"""Joins each mask with its pose and depth, and judges whether the camera can be trusted."""
