"""Turns options and headers into a recipe, or refuses them. No sample is read here. Start with `recipe.py`."""
