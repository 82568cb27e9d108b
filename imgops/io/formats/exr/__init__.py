"""OpenEXR, with the extra `exr`."""
