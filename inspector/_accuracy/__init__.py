"""What a loss of precision costs on many samples, which layers cause it, and how to win it back."""
