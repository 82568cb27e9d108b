"""The tags of a result: its axes in the kind of description that holds them, and what is still true of A's metadata."""

from collections.abc import Sequence
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np

from imgops.errors import WriteError
from imgops.formats.shared.metadata import xmp_packet
from imgops.formats.shared.protocol import Target
from imgops.formats.tiff import gdal, grid, imagej, tags
from imgops.formats.tiff.descriptions import tifffile_description
from imgops.formats.tiff.metadata import Display, TiffMetadata
from imgops.formats.tiff.stack import Position, Stack
from imgops.formats.tiff.tags import Tag
from imgops.spec.dtypes import itemsize
from imgops.spec.header import OUTER_AXES, Metadata

_OME_ENDINGS = (".ome.tif", ".ome.tiff", ".ome.btf", ".ome.tf8")
_LARGEST_LONG = 2**32 - 1


def paged_channels(target: Target) -> int:
    """How many pages each of the result's is stored as."""
    form = target.form
    return form.shape[-1] if form.paged_channels and target.metadata.bands and not form.alpha else 1


def _kept_of(stack: Stack, target: Target, lengths: Sequence[int]) -> dict[str, Sequence[int]]:
    """The indices of A's stack that the result has. Where they are not known, none count as kept."""
    kept: dict[str, Sequence[int]] = {}
    for (axis, before), after in zip(stack.lengths.items(), lengths, strict=True):
        indices = target.kept.get("page" if axis == "t" and not stack.named else axis, range(before))
        kept[axis] = indices if len(indices) == after and max(indices) < before else ()
    if stack.channel_names and not target.form.channel_names:
        kept["c"] = ()
    return kept


def _result_stack(target: Target, a: Stack | None) -> Stack:
    form = target.form
    outer = dict(form.axes) or {"t": form.shape[0]}
    assert prod(outer.values()) == form.shape[0]
    shape = (*(outer.get(axis, 1) for axis in OUTER_AXES), paged_channels(target))
    named = bool(form.axes) or form.shape[0] == 1
    if a is None:
        return Stack("other", shape, named, [Position()] * shape[0], page_axes=form.page_axes)
    a = a.narrowed(_kept_of(a, target, shape))
    positions = a.positions if len(a.positions) == shape[0] else [a.positions[0]] * shape[0]
    return Stack(a.kind, shape, named, positions, {} if target.others else a.planes, page_axes=form.page_axes)


def _kind(target: Target, stack: Stack) -> str | None:
    """Which description the result gets, if it needs one."""
    form = target.form
    has_axes = bool(form.axes) or stack.lengths["c"] > 1
    ome_holds = form.dtype != "float16"
    if any(name.lower().endswith(_OME_ENDINGS) for name in (target.name, f".{target.options.get('format')}")):
        if not ome_holds:
            raise WriteError(f"{target.name}: OME cannot hold float16 samples; use --dtype float32, or write .tif")
        return "ome"
    if stack.kind == "imagej" and imagej.holds(form, stack):
        return "imagej"
    if ome_holds and (stack.kind in ("ome", "imagej") or (stack.kind == "other" and has_axes)):
        return "ome"
    return "tifffile" if has_axes or stack.page_axes else None


def _description(target: Target, kind: str | None, stack: Stack, page_shape: Sequence[int], with_units: bool) -> Any:
    if kind == "ome":
        from imgops.formats.tiff import ome  # which imports the XML library

        return ome.description(target.form, imagej.as_ome(stack, target.metadata) if stack.kind == "imagej" else stack)
    if kind == "imagej":
        return imagej.description(stack, target.form if with_units else None)
    return kind and tifffile_description(stack, page_shape)


def _colour_settings(target: Target, samples: int, kind: str | None, display: Display) -> dict[str, Any]:
    form = target.form
    rgb = samples - form.alpha >= 3 and not target.metadata.bands
    extras = ["unspecified"] * (samples - form.alpha - (3 if rgb else 1))
    extras += ["assocalpha" if form.premultiplied else "unassalpha"] * form.alpha
    if samples > 1:
        return {"photometric": "rgb" if rgb else "minisblack", "planarconfig": "contig", "extrasamples": extras or None}
    # In any other file these would change the values that are read.
    table = np.frombuffer(display.table, np.uint16)
    takes_table = form.dtype == "uint16" or (form.dtype == "uint8" and kind in ("imagej", "ome"))
    if takes_table and table.size == 3 * 256 ** itemsize(form.dtype):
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


def _geo_tags(target: Target, own: TiffMetadata, samples: int, with_units: bool, names: Sequence[str]) -> list[Tag]:
    form = target.form
    units = form.units if with_units and form.units and form.units.kind == "gdal" else None
    same_channels = not target.source or target.source.shape[-1] == form.shape[-1]
    items = gdal.renumbered(own.items, target.kept.get("c", range(samples) if same_channels else ())[:samples])
    items = [item for item in items if item.role != "unittype"]
    if with_units:
        unit_names = enumerate(form.unit_names[:samples])
        items += [gdal.Item("UNITTYPE", name, band, "unittype") for band, name in unit_names if name]
    found = list(grid.grid_tags(form.place.grid, own.georeference, target.name))
    if described := gdal.metadata_tag(items, () if "".join(names) in ("RGB", "RGBA") else names, units):
        found.append(described)
    if form.nodata is not None:
        found.append(tags.text_tag(tags.NODATA, str(form.nodata))._replace(first_page_only=False))
    return found


def page_settings(target: Target, byte_order: str) -> dict[str, Any]:
    """What tifffile is told of the result's pages, but for their encoding and EXIF."""
    form, metadata, own = target.form, target.metadata, target.metadata.tiff or TiffMetadata()
    stack = _result_stack(target, own.stack)
    kind, samples = _kind(target, stack), form.shape[-1] // stack.lengths["c"]
    page_shape = (*form.shape[1:3], samples) if samples > 1 else form.shape[1:3]

    # Units and names go into the description where it has a place for them, and else into GDAL's tag.
    as_imagej = kind == "imagej" and samples == 1 and not form.place.grid and imagej.holds_units(form)
    names = () if stack.lengths["c"] > 1 or (kind == "ome" and samples == 1) else form.channel_names
    extra = _geo_tags(target, own, samples, not as_imagej, names)
    if kind == "imagej":
        extra += imagej.metadata_tags(stack, byte_order)
    if metadata.orientation != 1:
        extra.append(Tag(tags.ORIENTATION, tags.SHORT, 1, metadata.orientation, first_page_only=False))
    if xmp := xmp_packet(metadata):
        extra.append(Tag(tags.XMP, tags.BYTES, len(xmp), xmp))
    return {
        "shape": (prod(stack.shape), *page_shape),
        "dtype": form.dtype,
        "description": _description(target, kind, stack, page_shape, as_imagej),
        "iccprofile": metadata.icc,
        "extratags": extra,
        **_colour_settings(target, samples, kind, own.display),
        **_resolution_settings(metadata),
    }
