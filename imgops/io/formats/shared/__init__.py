"""Code that several formats share.

This file imports nothing, so that each module loads only the libraries that it needs. In particular `reading` loads
without numpy, and only `pillow` imports Pillow.
"""
