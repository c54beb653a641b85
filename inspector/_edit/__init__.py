"""Applying edits, and the Editor."""
