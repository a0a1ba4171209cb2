"""Cameras, poses, TF, grids and footprints, as functions of arrays."""
