"""Decides whether two images are equal, and measures how far apart they are."""
