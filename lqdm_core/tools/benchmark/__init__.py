"""What `lqdm benchmark` measures."""
