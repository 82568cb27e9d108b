"""Pillow, for the formats it decodes faithfully and for pictures that are Pillow images already."""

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
from imgops.io.formats.shared.metadata import with_exif
from imgops.io.formats.shared.quiet import no_warnings
from imgops.io.formats.shared.samples import cmyk_to_rgb, has_colours

_AS_THEY_ARE = ("1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N", "CMYK")
_CONVERTED = {"La": "LA", "RGBa": "RGBA", "RGBX": "RGB", "YCbCr": "RGB", "P": "RGB", "PA": "RGBA"}


@contextmanager
def opened(data: bytes, plugin: type[ImageFile.ImageFile]) -> Iterator[Image.Image]:
    """The image, by one of Pillow's plugins. `Image.open` would apply Pillow's limit in place of --max-pixels."""
    try:
        with no_warnings(), plugin(io.BytesIO(data)) as image:
            yield image
    except Image.DecompressionBombError:  # GIF's frames are held to it even so
        raise NotImplementedError("it has more pixels than Pillow decodes") from None


def metadata_of(image: Image.Image) -> Metadata:
    metadata = Metadata(icc=image.info.get("icc_profile") or None, xmp=image.info.get("xmp") or None)
    return with_exif(metadata, image.info.get("exif"))


def decode_frames(data: bytes, plugin: type[ImageFile.ImageFile], spec: ImageSpec) -> Array:
    """Every frame, as RGB or RGBA."""
    pages = np.empty(spec.shape, np.uint8)
    with opened(data, plugin) as image:
        for page in range(len(pages)):
            image.seek(page)
            mode = "RGBA" if spec.alpha else "RGB"
            pages[page] = np.asarray(image if image.mode == mode else image.convert(mode))
    return pages


def _with_true_samples(image: Image.Image) -> Image.Image:
    if image.mode in ("1", "L", "P", "RGB") and image.has_transparency_data:
        return image.convert("LA" if image.mode in ("1", "L") else "RGBA")
    return image.convert(_CONVERTED[image.mode]) if image.mode in _CONVERTED else image


def image_source(image: Image.Image, name: str, options: ReadOptions) -> Source:
    """A Pillow image's current frame, as a picture."""
    if image.mode not in (*_AS_THEY_ARE, *_CONVERTED):
        raise OperandError(f"{name} has Pillow's mode {image.mode}, which is not supported; convert it to RGB")
    expands = image.mode in ("P", "PA") and not (image.mode == "P" and options.palette_index)
    try:
        with no_warnings():
            image.load()
            palette = bytes(image.getpalette() or ()) if expands else b""
            if expands or image.mode != "P":
                image = _with_true_samples(image)
            samples = np.atleast_3d(as_samples(np.asarray(image), name))[None]
    except (OSError, ValueError, SyntaxError) as error:
        raise OperandError(f"{name}: Pillow cannot load the image: {error}") from None
    if image.mode == "CMYK":
        samples = cmyk_to_rgb(samples, 255)
    spec = ImageSpec(
        samples.shape, samples.dtype.name, alpha=image.mode.endswith("A"), coloured_palette=has_colours(palette)
    )
    return ArraySource(Header(name, spec), samples)
