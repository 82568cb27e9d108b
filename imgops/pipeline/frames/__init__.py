"""Reduces many frames to one image, for `combine` and for flats and darks.

`scan` reads the headers, which `agreement` checks, and makes the `source` that a job reads. That source gets its frames
from `reading` and its arithmetic from `reducers`.
"""
