"""Datasets, as labelling tools export them."""
