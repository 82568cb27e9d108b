"""Makes operands line up before the arithmetic: --fit, --crop, --gray, --luma, --align and --match.

`preparation.py` applies those options in that order, each as a source that wraps another. The package is imported only
if one of them is given. Like decoding, its work is taken as given by --verify, so it may use OpenCV.
"""
