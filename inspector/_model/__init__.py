"""The immutable Model and its tables."""
