"""Georeferencing for images of any format: grids, coordinate systems and GDAL's sidecar files.

Nothing here knows an image format. GeoTIFF's tags are in `formats/tiff/geotiff.py`, and `formats/sidecars.py` applies
sidecars to an open image.
"""
