"""Turning a proven FP32 graph into one of reduced precision."""
