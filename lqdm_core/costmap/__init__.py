"""The hazard map as Nav2 reads it: grids and the point cloud."""
