"""JPEG, by libjpeg-turbo."""

from imgops.io.formats.jpeg.reader import open_if_alone, open_source
from imgops.io.formats.jpeg.writer import encoder


__all__ = ["encoder", "open_if_alone", "open_source"]
