"""Reading with Pillow: the formats that it decodes faithfully, and operands that are Pillow images already."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageFile

from imgops.core.arrays import Array, as_samples
from imgops.core.header import Header, ImageSpec, Metadata
from imgops.core.options import ReadOptions
from imgops.core.source import ArraySource, Source
from imgops.errors import OperandError
from imgops.io.formats.shared.codec_warnings import suppress_warnings
from imgops.io.formats.shared.samples import cmyk_to_rgb, has_colours
from imgops.io.metadata.exif_xmp import merge_exif

# Pillow's modes whose samples are taken as they are, and those that Pillow first converts to another mode.
_DIRECT_MODES = ("1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N", "CMYK")
_CONVERTED_MODES = {"La": "LA", "RGBa": "RGBA", "RGBX": "RGB", "YCbCr": "RGB", "P": "RGB", "PA": "RGBA"}


@contextmanager
def open_image(data: bytes, plugin: type[ImageFile.ImageFile]) -> Iterator[Image.Image]:
    """Open a file's bytes with one of Pillow's plugins, and suppress warnings while it is open.

    `Image.open` is avoided because it would apply Pillow's own limit on pixels in place of --max-pixels.
    """
    try:
        with suppress_warnings(), plugin(io.BytesIO(data)) as image:
            yield image
    except Image.DecompressionBombError:  # the GIF plugin applies that limit to its frames anyway
        raise NotImplementedError("it has more pixels than Pillow decodes") from None


def read_metadata(image: Image.Image) -> Metadata:
    """Return the colour profile, XMP and EXIF that Pillow found in an image."""
    metadata = Metadata(icc=image.info.get("icc_profile") or None, xmp=image.info.get("xmp") or None)
    return merge_exif(metadata, image.info.get("exif"))


def decode_frames(data: bytes, plugin: type[ImageFile.ImageFile], spec: ImageSpec) -> Array:
    """Decode every frame of a file as 8-bit RGB, or as RGBA if the spec has alpha."""
    pages = np.empty(spec.shape, np.uint8)
    mode = "RGBA" if spec.has_alpha else "RGB"
    with open_image(data, plugin) as image:
        for page in range(len(pages)):
            image.seek(page)
            pages[page] = np.asarray(image if image.mode == mode else image.convert(mode))
    return pages


def open_pillow_image(image: Image.Image, name: str, options: ReadOptions) -> Source:
    """Return a source for the current frame of a Pillow image that was passed in from Python."""
    if image.mode not in (*_DIRECT_MODES, *_CONVERTED_MODES):
        raise OperandError(f"{name} has Pillow's mode {image.mode}, which is not supported; pass its convert('RGB')")

    expands_palette = image.mode == "PA" or (image.mode == "P" and not options.palette_index)
    try:
        with suppress_warnings():
            image.load()
            palette = bytes(image.getpalette() or ()) if expands_palette else b""
            if expands_palette or image.mode != "P":
                image = _convert_to_direct_mode(image)
            samples = np.atleast_3d(as_samples(np.asarray(image), name))[None]
    except (OSError, ValueError, SyntaxError) as error:
        raise OperandError(f"{name}: Pillow cannot load the image: {error}") from None

    if image.mode == "CMYK":
        samples = cmyk_to_rgb(samples, 255)
    spec = ImageSpec(
        samples.shape, samples.dtype.name, has_alpha=image.mode.endswith("A"), has_coloured_palette=has_colours(palette)
    )
    return ArraySource(Header(name, spec), samples)


def _convert_to_direct_mode(image: Image.Image) -> Image.Image:
    """Return the image in one of `_DIRECT_MODES`, with any transparent colour turned into an alpha channel."""
    if image.mode in ("1", "L", "P", "RGB") and image.has_transparency_data:
        return image.convert("LA" if image.mode in ("1", "L") else "RGBA")
    return image.convert(_CONVERTED_MODES[image.mode]) if image.mode in _CONVERTED_MODES else image
