"""Reads and writes OpenEXR, with the extra `exr`. `reader` is the format's module."""
