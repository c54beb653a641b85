"""Graphs, types and operator schemas as immutable data."""
