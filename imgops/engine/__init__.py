"""Moves samples: splits a result into bands and blocks, reads the inputs for each, and shares them among threads.

`bands.map_bands` is the entry point. The engine knows nothing of what is computed on the samples.
"""
