"""A simulated robot and the real nodes, on a private DDS domain: for demo, benchmark and tests."""
