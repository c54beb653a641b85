"""The only code that imports torch. It hands out plain data."""
