"""Datasets, training, adapting and evaluation."""
