"""Finds the stack that a TIFF describes: as OME, as ImageJ, in tifffile's way or in a microscope maker's."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.tiff import imagej
from imgops.io.formats.tiff.stack import Stack, plain_stack, stored_along

Axes = list[tuple[str, int]]


def _tifffile_axes(page: Any) -> Axes:
    """The letters and lengths of the array that tifffile was given. Q is an axis without a name."""
    try:
        if page.description.startswith("shape="):
            described = {"shape": re.findall(r"\d+", page.description)}
        else:
            described = json.loads(page.description)
        shape = [int(length) for length in described["shape"]]
        return list(zip(str(described.get("axes", "Q" * len(shape))).upper(), shape, strict=True))
    except (ValueError, TypeError, KeyError):
        return []


def _outside_the_page(axes: Axes, page: Any) -> Axes:
    """The axes less the last ones, which are the page's own."""
    long = [(letter, length) for letter, length in axes if length > 1]
    return long[: max(0, len(long) - sum(length > 1 for length in page.shape))]


def is_four_slices(page: Any) -> bool:
    """tifffile and scikit-image store an array of 4×H×W as planar RGBA, whatever it holds."""
    if page.shaped[0] != 4 or not page.is_shaped:
        return False
    return tuple(length for _, length in _tifffile_axes(page)[-3:]) == page.shape


def planes_are_pages(page: Any) -> bool:
    """tifffile stores three or four slices as planar RGB even if it is told that they lie along depth or time."""
    axes = _tifffile_axes(page)[-3:] if page.is_shaped and page.shaped[0] > 1 else []
    return tuple(length for _, length in axes) == page.shape and axes[0][0] in "TZ"


def _scanimage_channels(page: Any) -> int:
    saved = re.search(r"\.channels?Save = \[?([\d ;,]+)", f"{page.software}\n{page.description}")
    return len(re.findall(r"\d+", saved[1])) if saved else 1


def read_stack(request: ReadRequest, tiff: Any, page: Any, directories: Sequence[int]) -> Stack | None:
    """`page` is like the pictures in the file, and `directories` are their numbers there."""
    first, count = tiff.pages.first, len(directories)
    if first.is_micromanager and not first.is_ome and (tiff.micromanager_metadata or {}).get("MajorVersion"):
        # This is Micro-Manager's NDTiff, which keeps its axes in an index beside the file.
        return plain_stack("other", count)._replace(unknown_axes=True)
    if first.is_ome:
        from imgops.io.formats.tiff import ome  # which imports the XML parser

        return ome.read(first.description, os.path.basename(request.path or ""), page.samplesperpixel, directories)
    if first.is_imagej:
        return imagej.read(tiff.imagej_metadata or {}, page.samplesperpixel, count)
    if first.is_shaped:
        return stored_along("tifffile", _outside_the_page(_tifffile_axes(first), page), count)
    if first.is_scanimage and (channels := _scanimage_channels(first)) > 1:
        return stored_along("other", [("Q", count // channels), ("C", channels)], count)
    if first.is_lsm or first.is_fluoview:
        series = tiff.series[0]
        return stored_along("other", _outside_the_page(list(zip(series.axes, series.shape, strict=True)), page), count)
    return None


def tifffile_description(stack: Stack, page_shape: Sequence[int]) -> bytes:
    letters = "PTZC" if stack.named else "PQZC"
    axes = [(letter, length) for letter, length in zip(letters, stack.shape, strict=True) if length > 1]
    if stack.page_axes:
        axes[:1] = [("Q", length) for length in stack.page_axes]
    axes += zip("YXS", page_shape, strict=False)
    return json.dumps({"shape": [n for _, n in axes], "axes": "".join(letter for letter, _ in axes)}).encode()
