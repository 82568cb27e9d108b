"""Writing TIFF in strips. tifffile lays the file out; the bands fill it."""

import struct
from collections.abc import Iterable
from fractions import Fraction
from math import prod
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile

from imgops.formats.shared.metadata import exif_block
from imgops.formats.shared.protocol import Target
from imgops.formats.shared.quiet import no_warnings
from imgops.formats.tiff.metadata import NODATA, UNITS, resized
from imgops.model import Array, Encoder, Region
from imgops.spec.header import Form, Metadata

_STRIP_BYTES = 256 << 10
_CLASSIC_LIMIT = 2**32 - 2**25
_PAGE_OVERHEAD = 512
_CODECS = {
    "lzw": ("lzw_encode", {}),
    "deflate": ("deflate_encode", {"level": 1}),
    "zstd": ("zstd_encode", {"level": 1}),
}
_STAND_IN = 1  # tifffile writes no pointer to an EXIF directory, so the tag before it keeps its place


def _ratio(value: float) -> tuple[int, int]:
    ratio = Fraction(min(value, 2**32 - 1)).limit_denominator(max(1, int((2**32 - 1) / max(value, 1))))
    return ratio.numerator, ratio.denominator


def _stack_settings(form: Form, metadata: Metadata) -> tuple[dict[str, Any], dict[str, Any]]:
    """tifffile's settings, for the file and for the pages, that carry ImageJ or OME metadata over."""
    pages, rows, columns, channels = form.shape
    plane = (rows, columns, channels)[: 2 + (channels > 1)]
    stack = metadata.tiff and metadata.tiff.stack
    if stack and prod(size for _, size in stack.axes) != pages:
        stack = resized(stack, pages)
    imagej_holds = (
        form.dtype in ("uint8", "uint16", "int16", "float32")
        if channels == 1
        else form.dtype == "uint8" and channels - form.alpha == 3
    )
    if stack is None or not (imagej_holds if stack.kind == "imagej" else form.dtype != "float16"):
        return {"ome": False}, {"shape": (pages, *plane), "metadata": None}
    axes = stack.axes or (("Z" if stack.kind == "imagej" else "T", pages),)
    described = stack.calibration | {"axes": "".join(name for name, _ in axes) + "YXS"[: len(plane)]}
    return {"ome": False, stack.kind: True}, {"shape": (*(size for _, size in axes), *plane), "metadata": described}


class TiffEncoder(Encoder):
    def __init__(self, target: Target) -> None:
        self._form, self._metadata = form, _ = target.form, target.metadata
        self._codec = target.options["compression"] if target.options["compression"] in _CODECS else None
        # Differences of neighbours compress far better. Floats would need another predictor.
        self._predicted = bool(self._codec) and np.dtype(form.dtype).kind != "f"
        self._strip_rows = max(1, min(form.shape[1], _STRIP_BYTES * prod(form.shape[:2]) // form.nbytes))
        self.rows = self._strip_rows if self._codec else 1
        self.least_size = 0 if self._codec else form.nbytes
        worst_case = form.nbytes * (1.5 if self._codec else 1.001) + form.shape[0] * _PAGE_OVERHEAD
        self._big = worst_case > _CLASSIC_LIMIT

    def pack(self, region: Region, band: Array) -> Any:
        band = np.ascontiguousarray(band)
        if not self._codec:
            return band
        if self._predicted:
            plain, band = band, np.empty_like(band)
            band[:, :, :1] = plain[:, :, :1]
            np.subtract(plain[:, :, 1:], plain[:, :, :-1], out=band[:, :, 1:])
        function, settings = _CODECS[self._codec]
        strips = (page[top : top + self.rows] for page in band for top in range(0, len(page), self.rows))
        return [bytes(getattr(imagecodecs, function)(strip, **settings)) for strip in strips]

    def _settings(self, camera_tags: list[Any]) -> dict[str, Any]:
        form, metadata = self._form, self._metadata
        channels = form.shape[-1]
        rgb = channels - form.alpha >= 3 and not metadata.bands
        extras = ["unspecified"] * (channels - form.alpha - (3 if rgb else 1)) + ["unassalpha"] * form.alpha
        tags = [(*tag, True) for tag in (metadata.tiff.geotags if metadata.tiff else ())] + camera_tags
        if form.nodata is not None:
            tags.append((NODATA, 2, 0, str(form.nodata), False))
        if metadata.orientation != 1:
            tags.append((274, 3, 1, metadata.orientation, False))
        return {
            "dtype": form.dtype,
            "photometric": "rgb" if rgb else "minisblack",
            "planarconfig": "contig" if channels > 1 else None,
            "extrasamples": extras or None,
            "rowsperstrip": self._strip_rows,
            "resolution": metadata.resolution and tuple(map(_ratio, metadata.resolution)),
            "resolutionunit": {name: code for code, name in UNITS.items()}[metadata.unit]
            if metadata.resolution
            else None,
            "iccprofile": metadata.icc,
            "software": False,
            "extratags": tags,
        }

    def write(self, file: BinaryIO, packed: Iterable[Any]) -> None:
        camera_tags, directories = _exif_tags(self._metadata, self._big)
        flavour, stack = _stack_settings(self._form, self._metadata)
        settings = self._settings(camera_tags) | stack
        with no_warnings():
            writer = tifffile.TiffWriter(tifffile.FileHandle(file, name="", offset=0), bigtiff=self._big, **flavour)
        if self._codec:
            strips = (strip for band in packed for strip in band)
            writer.write(strips, compression=self._codec, predictor=self._predicted, **settings)
            next(strips, None)  # tifffile stops at the last strip, and the bands' source has yet to finish
        else:
            offset, _ = writer.write(returnoffset=True, **settings)  # type: ignore[misc]
        with no_warnings():
            writer.close()
        if not self._codec:
            file.seek(offset)
            for band in packed:
                file.write(band.reshape(-1).view(np.uint8).data)
        if directories:
            _append_directories(file, directories)


def _exif_tags(metadata: Metadata, big: bool) -> tuple[list[Any], dict[int, dict[int, Any]]]:
    """EXIF as tags of the first page, and the directories that some of those are to point to."""
    if not metadata.exif or not (block := exif_block(metadata)):
        return [], {}
    from imgops.formats.shared import exif

    with no_warnings():
        parsed = exif.parse(block)
        texts = {code: parsed.get(code) for code in sorted(exif.DESCRIPTIVE)}
        # Pillow lays out only classic directories.
        directories = {code: parsed.get_ifd(code) for code in (exif.CAMERA, exif.GPS) if code in parsed and not big}
    tags: list[Any] = [(code, 2, 0, text.encode(), True) for code, text in texts.items() if isinstance(text, str)]
    return tags + [(code - _STAND_IN, 4, 1, 0, True) for code in directories], directories


def _append_directories(file: BinaryIO, directories: dict[int, dict[int, Any]]) -> None:
    from PIL import TiffImagePlugin

    file.seek(0)
    with no_warnings():
        tiff = tifffile.TiffFile(file, name="")
        for code, tags in directories.items():
            directory = TiffImagePlugin.ImageFileDirectory_v2(
                prefix=b"II" if tiff.byteorder == "<" else b"MM", group=code
            )
            directory.update(tags)
            end = file.seek(0, 2)
            file.write(b"\0" * (end % 2) + directory.tobytes(end + end % 2))
            file.seek(tiff.pages.first.tags[code - _STAND_IN].offset)
            file.write(struct.pack(f"{tiff.byteorder}HHII", code, 4, 1, end + end % 2))
