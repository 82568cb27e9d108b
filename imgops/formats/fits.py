"""FITS, with the extra `fits`. Rows keep their stored order."""

import io
from math import prod
from typing import Any

import numpy as np
from astropy.io import fits

from imgops.formats.shared.protocol import Request, Target, WholeEncoder
from imgops.formats.shared.quiet import no_warnings
from imgops.model import Array, Decoded, Encoder, Source, as_samples, sample_type
from imgops.spec.header import Form, Header


def _planes(request: Request, unit: Any) -> list[tuple[Any, int, Form]]:
    shape = (1, *unit.shape)[-2:]
    request.limit((prod(unit.shape[:-2]), *shape))
    # Scaling keywords change the type, so it is told by a sample.
    dtype = sample_type(unit.section[tuple(slice(0, 1) for _ in unit.shape)].dtype, request.name)
    return [(unit, plane, Form((1, *shape, 1), dtype)) for plane in range(prod(unit.shape[:-2]))]


def open_source(request: Request) -> Source:
    data = request.read_all()
    with no_warnings():
        units = fits.open(io.BytesIO(data), memmap=False, lazy_load_hdus=False)
        # astropy only warns of a cut file, and passes over a unit whose header is cut.
        last = fits.open(io.BytesIO(data), disable_image_compression=True, lazy_load_hdus=False)[-1]
        place = last.fileinfo()
        if place["datLoc"] + last.size > len(data) or data[place["datLoc"] + place["datSpan"] :].strip(b"\0 "):
            raise ValueError("its length is not what its headers say")
        images = [unit for unit in units if unit.is_image and unit.shape and prod(unit.shape)]
        if not images:
            raise request.unsupported("FITS without an image", "tables are not read")
        planes = request.pick([plane for unit in images for plane in _planes(request, unit)], lambda each: each[2])
    form = planes[0][2]._replace(shape=(len(planes), *planes[0][2].shape[1:]))
    request.limit(form.shape)

    def decode() -> Array:
        with no_warnings():
            stored = fits.open(io.BytesIO(data), disable_image_compression=True, do_not_scale_image_data=True)
            if any(unit.verify_datasum() == 0 for unit in stored):
                raise ValueError("a checksum does not match")
            pages = [unit.data.reshape(-1, *form.shape[1:])[plane] for unit, plane, _ in planes]
        return as_samples(np.stack(pages), request.name)

    return Decoded(Header(request.name, form, "fits"), decode, data)


def encoder(target: Target) -> Encoder:
    def encode(pages: Array) -> list[bytes | memoryview]:
        file = io.BytesIO()
        with no_warnings():
            fits.PrimaryHDU(pages[..., 0] if len(pages) > 1 else pages[0, ..., 0]).writeto(file)
        return [file.getbuffer()]

    return WholeEncoder(target.form, encode)
