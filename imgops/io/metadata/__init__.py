"""Metadata that many file formats embed in the same way: EXIF, XMP and colour spaces."""
