"""Reading JPEG XL, with libjxl."""

from imgops.io.formats.jpegxl.reader import open_source

__all__ = ["open_source"]
