"""TIFF, with OME-TIFF, ImageJ's hyperstacks and GeoTIFF. Start at `reader.py` or `writer.py`.

tifffile parses the directories and lays out new files, while imgops reads and writes the samples band by band. In this
package a "directory" is TIFF's image file directory (IFD), a "chunk" is a strip or a tile, and "samples" as a count are
TIFF's samples per pixel.
"""
