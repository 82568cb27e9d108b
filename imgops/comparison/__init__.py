"""Decides whether two images are equal, and measures how far apart they are. Start at `verdict.compare_operands`."""
