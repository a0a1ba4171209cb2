"""The hazards as grids and a point cloud, for Nav2 and the guard."""
