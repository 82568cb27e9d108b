"""Reduces many frames to one image, for `combine` and for flats and darks.

Start with `scan.py`. It reads the headers, has `agreement.py` check them, and makes the `ReducedSource` (`source.py`)
that a job reads. That source gets its frames from `reading.py` and its arithmetic from `reducers.py`.
"""
