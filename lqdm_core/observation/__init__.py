"""From one frame to what it says of each floor cell, as pure functions."""
