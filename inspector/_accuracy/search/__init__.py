"""Making, scoring and choosing among models that may win the accuracy back."""
