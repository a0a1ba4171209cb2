"""The starter models."""
