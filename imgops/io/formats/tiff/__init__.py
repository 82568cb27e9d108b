"""TIFF, with OME, ImageJ and GeoTIFF."""
