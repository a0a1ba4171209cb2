"""The simulated robot that `make demo`, the benchmark and the tests put on ROS topics."""
