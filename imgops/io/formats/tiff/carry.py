"""The tags of a result: its axes in the kind of description that holds them, and what is still true of A's metadata."""

from collections.abc import Sequence
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np

from imgops.core.dtypes import itemsize
from imgops.core.header import OUTER_AXES, Metadata
from imgops.errors import WriteError
from imgops.io.formats.shared.encoder import WriteRequest
from imgops.io.formats.shared.metadata import xmp_packet
from imgops.io.formats.tiff import gdal, grid, imagej, tags
from imgops.io.formats.tiff.descriptions import tifffile_description
from imgops.io.formats.tiff.metadata import Display, TiffMetadata
from imgops.io.formats.tiff.stack import Position, Stack
from imgops.io.formats.tiff.tags import Tag

_OME_ENDINGS = (".ome.tif", ".ome.tiff", ".ome.btf", ".ome.tf8")
_LARGEST_LONG = 2**32 - 1


def paged_channels(target: WriteRequest) -> int:
    """How many pages each of the result's is stored as."""
    spec = target.spec
    return spec.shape[-1] if spec.paged_channels and target.metadata.bands and not spec.alpha else 1


def _kept_of(stack: Stack, target: WriteRequest, lengths: Sequence[int]) -> dict[str, Sequence[int]]:
    """The indices of A's stack that the result has. Where they are not known, none count as kept."""
    kept: dict[str, Sequence[int]] = {}
    for (axis, before), after in zip(stack.lengths.items(), lengths, strict=True):
        indices = target.kept.get("page" if axis == "t" and not stack.named else axis, range(before))
        kept[axis] = indices if len(indices) == after and max(indices) < before else ()
    if stack.channel_names and not target.spec.channel_names:
        kept["c"] = ()
    return kept


def _result_stack(target: WriteRequest, a: Stack | None) -> Stack:
    spec = target.spec
    outer = dict(spec.axes) or {"t": spec.shape[0]}
    assert prod(outer.values()) == spec.shape[0]
    shape = (*(outer.get(axis, 1) for axis in OUTER_AXES), paged_channels(target))
    named = bool(spec.axes) or spec.shape[0] == 1
    if a is None:
        return Stack("other", shape, named, [Position()] * shape[0], page_axes=spec.page_axes)
    a = a.narrowed(_kept_of(a, target, shape))
    positions = a.positions if len(a.positions) == shape[0] else [a.positions[0]] * shape[0]
    return Stack(a.kind, shape, named, positions, {} if target.others else a.planes, page_axes=spec.page_axes)


def _kind(target: WriteRequest, stack: Stack) -> str | None:
    """Which description the result gets, if it needs one."""
    spec = target.spec
    has_axes = bool(spec.axes) or stack.lengths["c"] > 1
    ome_holds = spec.dtype != "float16"
    if any(name.lower().endswith(_OME_ENDINGS) for name in (target.name, f".{target.options.format}")):
        if not ome_holds:
            raise WriteError(f"{target.name}: OME cannot hold float16 samples; use --dtype float32, or write .tif")
        return "ome"
    if stack.kind == "imagej" and imagej.holds(spec, stack):
        return "imagej"
    if ome_holds and (stack.kind in ("ome", "imagej") or (stack.kind == "other" and has_axes)):
        return "ome"
    return "tifffile" if has_axes or stack.page_axes else None


def _description(
    target: WriteRequest, kind: str | None, stack: Stack, page_shape: Sequence[int], with_units: bool
) -> Any:
    if kind == "ome":
        from imgops.io.formats.tiff import ome  # which imports the XML library

        return ome.description(target.spec, imagej.as_ome(stack, target.metadata) if stack.kind == "imagej" else stack)
    if kind == "imagej":
        return imagej.description(stack, target.spec if with_units else None)
    return kind and tifffile_description(stack, page_shape)


def _colour_settings(target: WriteRequest, samples: int, kind: str | None, display: Display) -> dict[str, Any]:
    spec = target.spec
    rgb = samples - spec.alpha >= 3 and not target.metadata.bands
    extras = ["unspecified"] * (samples - spec.alpha - (3 if rgb else 1))
    extras += ["assocalpha" if spec.premultiplied else "unassalpha"] * spec.alpha
    if samples > 1:
        return {"photometric": "rgb" if rgb else "minisblack", "planarconfig": "contig", "extrasamples": extras or None}
    # In any other file these would change the values that are read.
    table = np.frombuffer(display.table, np.uint16)
    takes_table = spec.dtype == "uint16" or (spec.dtype == "uint8" and kind in ("imagej", "ome"))
    if takes_table and table.size == 3 * 256 ** itemsize(spec.dtype):
        return {"photometric": "palette", "colormap": table.reshape(3, -1)}
    return {"photometric": "miniswhite" if display.inverted and kind == "imagej" else "minisblack"}


def _ratio(value: float) -> tuple[int, int]:
    largest_denominator = max(1, int(_LARGEST_LONG / max(value, 1)))
    return Fraction(min(value, _LARGEST_LONG)).limit_denominator(largest_denominator).as_integer_ratio()


def _resolution_settings(metadata: Metadata) -> dict[str, Any]:
    if not metadata.resolution:
        return {}
    codes = {name: code for code, name in tags.RESOLUTION_UNITS.items()}
    return {"resolution": tuple(map(_ratio, metadata.resolution)), "resolutionunit": codes[metadata.unit]}


def _geo_tags(
    target: WriteRequest, own: TiffMetadata, samples: int, with_units: bool, names: Sequence[str]
) -> list[Tag]:
    spec = target.spec
    units = spec.scaling if with_units and spec.scaling and spec.scaling.kind == "gdal" else None
    same_channels = not target.source or target.source.shape[-1] == spec.shape[-1]
    items = gdal.renumbered(own.items, target.kept.get("c", range(samples) if same_channels else ())[:samples])
    items = [item for item in items if item.role != "unittype"]
    if with_units:
        unit_names = enumerate(spec.unit_names[:samples])
        items += [gdal.Item("UNITTYPE", name, band, "unittype") for band, name in unit_names if name]
    found = list(grid.grid_tags(spec.place.grid, own.georeference, target.name))
    if described := gdal.metadata_tag(items, () if "".join(names) in ("RGB", "RGBA") else names, units):
        found.append(described)
    if spec.nodata is not None:
        found.append(tags.text_tag(tags.NODATA, str(spec.nodata))._replace(first_page_only=False))
    return found


def page_settings(target: WriteRequest, byte_order: str) -> dict[str, Any]:
    """What tifffile is told of the result's pages, but for their encoding and EXIF."""
    spec, metadata, own = target.spec, target.metadata, target.metadata.tiff or TiffMetadata()
    stack = _result_stack(target, own.stack)
    kind, samples = _kind(target, stack), spec.shape[-1] // stack.lengths["c"]
    page_shape = (*spec.shape[1:3], samples) if samples > 1 else spec.shape[1:3]

    # Units and names go into the description where it has a place for them, and else into GDAL's tag.
    as_imagej = kind == "imagej" and samples == 1 and not spec.place.grid and imagej.holds_units(spec)
    names = () if stack.lengths["c"] > 1 or (kind == "ome" and samples == 1) else spec.channel_names
    extra = _geo_tags(target, own, samples, not as_imagej, names)
    if kind == "imagej":
        extra += imagej.metadata_tags(stack, byte_order)
    if metadata.orientation != 1:
        extra.append(Tag(tags.ORIENTATION, tags.SHORT, 1, metadata.orientation, first_page_only=False))
    if xmp := xmp_packet(metadata):
        extra.append(Tag(tags.XMP, tags.BYTES, len(xmp), xmp))
    return {
        "shape": (prod(stack.shape), *page_shape),
        "dtype": spec.dtype,
        "description": _description(target, kind, stack, page_shape, as_imagej),
        "iccprofile": metadata.icc,
        "extratags": extra,
        **_colour_settings(target, samples, kind, own.display),
        **_resolution_settings(metadata),
    }
