"""What to compute, decided from options and headers alone. Standard library only."""
