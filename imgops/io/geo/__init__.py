"""Georeferencing for images of any format: grids, coordinate systems and GDAL's sidecar files.

Nothing here reads an image file. GeoTIFF's tags are in `formats/tiff/geotiff.py`, and `formats/sidecar_source.py`
applies sidecars to an open image.
"""
