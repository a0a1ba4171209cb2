"""A user's Nav2 parameter file: adding this package to it, and reading the robot from it.

`config` links to the project's config folder, so that the shipped files are the one source.
`robot` needs only PyYAML, since `ros2 launch` may run outside the venv.
"""
