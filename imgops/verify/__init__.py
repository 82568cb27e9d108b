"""--verify: computes every result a second time with OpenCV, and compares the two.

This package is an independent implementation. It follows the same recipe and uses the same file readers as the rest of
imgops (here called the core), but shares no arithmetic with `imgops.ops` or `imgops.kernels`. What looks like
duplicated code is deliberate.

`verifier.py` is the entry point. `arithmetic`, `calc`, `combine`, `compare`, `normalize`, `output`, `samples` and
`statistics` each check their namesake in `imgops.ops`, and `verdict` checks `imgops.comparison`.
"""
