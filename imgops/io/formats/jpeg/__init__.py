"""Reading and writing JPEG, with libjpeg-turbo."""

from imgops.io.formats.jpeg.read_write import encoder, open_if_alone, open_source

__all__ = ["encoder", "open_if_alone", "open_source"]
