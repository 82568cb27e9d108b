"""Pillow, for the formats it decodes faithfully and for pictures that are Pillow images already."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from imgops.errors import OperandError
from imgops.formats.shared.metadata import with_exif
from imgops.formats.shared.quiet import no_warnings
from imgops.formats.shared.samples import cmyk_to_rgb
from imgops.model import Array, ArraySource, Source, as_samples
from imgops.spec.header import Form, Header, Metadata
from imgops.spec.options import Options

_AS_THEY_ARE = ("1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N", "CMYK")
_CONVERTED = {"La": "LA", "RGBa": "RGBA", "RGBX": "RGB", "YCbCr": "RGB", "P": "RGB", "PA": "RGBA"}


@contextmanager
def opened(data: bytes, kind: str) -> Iterator[Image.Image]:
    """The image, whatever limit and leniency the host program has set for Pillow."""
    with no_warnings():
        settings = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = None, False
        try:
            with Image.open(io.BytesIO(data), formats=[kind]) as image:
                yield image
        except UnidentifiedImageError:
            raise ValueError("its header is invalid") from None
        finally:
            Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = settings


def metadata_of(image: Image.Image) -> Metadata:
    return with_exif(Metadata(icc=image.info.get("icc_profile") or None), image.info.get("exif"))


def decode_frames(data: bytes, kind: str, form: Form) -> Array:
    """Every frame, as RGB or RGBA."""
    pages = np.empty(form.shape, np.uint8)
    with opened(data, kind) as image:
        for page in range(len(pages)):
            image.seek(page)
            mode = "RGBA" if form.alpha else "RGB"
            pages[page] = np.asarray(image if image.mode == mode else image.convert(mode))
    return pages


def image_source(image: Image.Image, name: str, options: Options) -> Source:
    """A Pillow image's current frame, as a picture."""
    if image.mode not in (*_AS_THEY_ARE, *_CONVERTED):
        raise OperandError(f"{name} has Pillow's mode {image.mode}, which is not supported; convert it to RGB")
    try:
        with no_warnings():
            if not (image.mode == "P" and options["palette_index"]):
                if image.mode in ("1", "L", "P", "RGB") and image.has_transparency_data:
                    image = image.convert("LA" if image.mode in ("1", "L") else "RGBA")
                elif image.mode in _CONVERTED:
                    image = image.convert(_CONVERTED[image.mode])
            samples = np.atleast_3d(as_samples(np.asarray(image), name))[None]
    except (OSError, ValueError, SyntaxError) as error:
        raise OperandError(f"{name}: Pillow cannot load the image: {error}") from None
    if image.mode == "CMYK":
        samples = cmyk_to_rgb(samples, 255)
    return ArraySource(Header(name, Form(samples.shape, samples.dtype.name, alpha=image.mode.endswith("A"))), samples)
