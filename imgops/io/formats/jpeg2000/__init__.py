"""Reading JPEG 2000, with OpenJPEG."""

from imgops.io.formats.jpeg2000.reader import open_source

__all__ = ["open_source"]
