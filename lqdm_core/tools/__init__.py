"""The `lqdm` command, and what only it needs."""
