"""Running and recording a PyTorch module. It hands out plain data."""
