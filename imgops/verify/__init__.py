"""--verify: computes every result a second time with OpenCV, and compares the two.

This package is an independent implementation. It follows the same recipe and uses the same file readers as the rest of
imgops (here called the main code), but shares no arithmetic with `imgops.ops` or `imgops.kernels`. What looks like
duplicated code is deliberate.

`verifier.py` is the entry point. `arithmetic`, `calc`, `combine`, `compare`, `normalize`, `output`, `samples` and
`statistics` each check their namesake in `imgops.ops`, and `verdict` checks `imgops.comparison`. `inputs`, `storing`
and `cv` are their shared reading, rounding and arithmetic.

So whatever imgops learns to compute must be written a second time here, or --verify fails on it:

- an arithmetic verb in `arithmetic._reference_for`, and an activation in the `_activate_*` functions there
- a metric in `verdict._compute_metric`
- a method of `combine` in `combine._Reducer.write_result`, and a function of `calc` in the tables that end `calc.py`
- an operation, or a method of `normalize`, in `output._run_reference` and `statistics.confirm_statistics`
"""
