"""Moves samples: cuts a result into bands and blocks, and spreads them over threads."""
