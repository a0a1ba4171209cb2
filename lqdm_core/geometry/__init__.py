"""Cameras, rigid transforms and the TF tree."""
