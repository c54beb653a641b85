"""Running both sides, pairing their outputs, and judging them."""
