"""Findings about a model, alone or for a target runtime."""
