"""Verdict, culprit, cause and repair."""
