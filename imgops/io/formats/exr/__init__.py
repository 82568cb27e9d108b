"""Reads and writes OpenEXR, which needs `imgops[exr]`. Start at `reader.py`, which the format registry calls."""
