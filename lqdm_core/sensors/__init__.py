"""Synchronises each camera's messages, and judges whether the camera can be trusted."""
