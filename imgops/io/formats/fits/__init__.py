"""Reads and writes FITS, astronomy's image format. Start at `reader.py` or `writer.py`.

Rows keep their stored order. Only tile compression needs the optional dependencies `imgops[fits]`.
"""
