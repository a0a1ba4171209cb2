"""The starter model."""
