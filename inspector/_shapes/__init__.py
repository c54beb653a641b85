"""Inference of shapes and types over a graph."""
