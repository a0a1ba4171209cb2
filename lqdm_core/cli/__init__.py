"""The `lqdm` command."""
