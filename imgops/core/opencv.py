"""Imports OpenCV for the few modules that use it, with a clear message if its installation is broken."""

from imgops.errors import UsageError

try:
    import cv2

    cv2.sepFilter2D  # noqa: B018 - removing one of two OpenCV packages leaves an empty cv2 behind
except (ImportError, AttributeError) as error:
    raise UsageError(
        f"--verify, --align and --fit resize need OpenCV, but cv2 is missing or broken ({error}); "
        "uninstall every opencv package, then install just one, such as opencv-python-headless"
    ) from None

__all__ = ["cv2"]
