"""Measuring the memory of a PyTorch training step, and recomputing parts of it."""
