"""Runs a network on torch, OpenVINO or ONNX Runtime, and turns its scores into labels."""
