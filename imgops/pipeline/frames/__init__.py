"""Reduces many frames to one image, for `combine` and for flats and darks."""
