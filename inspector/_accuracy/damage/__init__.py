"""Which layers of a model with less precision do the damage, and why."""
