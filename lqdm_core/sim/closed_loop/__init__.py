"""A flawed robot that drives on the real map and guard."""
