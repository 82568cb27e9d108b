"""Reading and writing FITS. Rows keep their stored order. Only tile compression needs the extra `fits`."""
