"""TIFF, with OME-TIFF, ImageJ's hyperstacks and GeoTIFF. Start at `reader.py` or `writer.py`.

tifffile parses the tags and lays out new files, while imgops reads and writes the samples a few rows at a time. In this
package a "directory" is TIFF's image file directory (IFD), which holds the tags of one stored page. A "chunk" is a
strip or a tile, and "samples" as a count are TIFF's samples per pixel.
"""
