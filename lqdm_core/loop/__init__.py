"""A closed loop on simulated time: walls, a lidar, a camera, and a base that obeys commands."""
