"""Chooses the tags of a TIFF output, which `writer.py` passes to tifffile's `TiffWriter.write`.

TIFF has only a list of pages, so the output's axes go into the description, a text tag. Its kind is OME-XML, ImageJ's
or tifffile's: one that can hold the axes, and if possible the kind that the input had. Whatever is still true of the
input's metadata is copied. The "input" is the first operand, and a "band" is GDAL's word for a channel.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import prod
from typing import Any, Literal

import numpy as np

from imgops.core.dtypes import itemsize
from imgops.core.filetypes import is_ome_name
from imgops.core.header import OUTER_AXES, Metadata
from imgops.errors import WriteError
from imgops.io.formats.shared.encoder import WriteRequest
from imgops.io.formats.tiff import geotiff, imagej, tags
from imgops.io.formats.tiff.geotiff import GdalItem
from imgops.io.formats.tiff.metadata import GreyDisplay, TiffMetadata, get_tiff_metadata
from imgops.io.formats.tiff.stack import PageStack, StagePosition, build_tifffile_description
from imgops.io.formats.tiff.tags import ExtraTag
from imgops.io.metadata.exif_xmp import build_xmp_packet

_LARGEST_LONG = 2**32 - 1  # TIFF's LONG is a uint32


def build_page_settings(target: WriteRequest, byte_order: Literal["<", ">"]) -> dict[str, Any]:
    """Return tifffile's arguments for the output's pages, except for their compression and EXIF."""
    spec, metadata = target.spec, target.metadata
    tiff_metadata = get_tiff_metadata(metadata)
    stack = _output_stack(target, tiff_metadata.stack)
    kind = _choose_description_kind(target, stack)
    _, rows, columns, channels = spec.shape
    samples = channels // stack.lengths["c"]  # per pixel of one stored page
    page_shape = (rows, columns, samples) if samples > 1 else (rows, columns)

    # The scaling and the channel names go into the description if it can hold them, and else into GDAL's tag.
    describes_scaling = kind == "imagej" and samples == 1 and not spec.placement.grid and imagej.can_hold_scaling(spec)
    describes_names = stack.lengths["c"] > 1 or (kind == "ome" and samples == 1)
    band_names = () if describes_names else spec.channel_names
    extra_tags = _geotiff_tags(target, tiff_metadata, samples, band_names, include_scaling=not describes_scaling)
    if kind == "imagej":
        extra_tags += imagej.build_metadata_tags(stack, byte_order)
    if metadata.orientation != 1:
        extra_tags.append(ExtraTag(tags.ORIENTATION, tags.SHORT, 1, metadata.orientation, first_page_only=False))
    if xmp := build_xmp_packet(metadata):
        extra_tags.append(ExtraTag(tags.XMP, tags.BYTE, len(xmp), xmp))

    return {
        "shape": (prod(stack.shape), *page_shape),
        "dtype": spec.dtype,
        "description": _build_description(target, kind, stack, page_shape, describes_scaling),
        "iccprofile": metadata.icc,
        "extratags": extra_tags,
        **_colour_settings(target, samples, kind, tiff_metadata.display),
        **_resolution_settings(metadata),
    }


def count_channel_pages(target: WriteRequest) -> int:
    """Return how many stored pages each page of the output becomes: one for each channel, or just one."""
    spec = target.spec
    return spec.shape[-1] if spec.channels_are_pages and target.metadata.has_data_channels and not spec.has_alpha else 1


def _output_stack(target: WriteRequest, input_stack: PageStack | None) -> PageStack:
    """Return the axes of the output's pages, with whatever still applies of the metadata in the input's stack."""
    spec = target.spec
    page_count = spec.shape[0]
    lengths = dict(spec.named_axes) or {"t": page_count}
    assert prod(lengths.values()) == page_count
    shape = (*(lengths.get(axis, 1) for axis in OUTER_AXES), count_channel_pages(target))
    position_count = shape[0]
    has_named_axes = bool(spec.named_axes) or page_count == 1
    if input_stack is None:
        return PageStack(
            "other",
            shape,
            has_named_axes,
            [StagePosition()] * position_count,
            unnamed_axis_lengths=spec.unnamed_axis_lengths,
        )

    selected = input_stack.select_indices(_indices_in_output(input_stack, target, shape))
    positions = selected.positions
    if len(positions) != position_count:
        positions = [positions[0]] * position_count
    if spec.placement.crop_corner:
        positions = [imagej.crop_position(position, *spec.placement.crop_corner) for position in positions]
    # The planes' attributes, such as labels and times, are not true of a result combined from several files.
    planes = {} if target.other_metadata else selected.planes
    return PageStack(
        selected.kind, shape, has_named_axes, positions, planes, unnamed_axis_lengths=spec.unnamed_axis_lengths
    )


def _indices_in_output(
    input_stack: PageStack, target: WriteRequest, output_shape: Sequence[int]
) -> dict[str, Sequence[int]]:
    """Return, for each axis of the input's stack, the indices that the output has; () where they are not known."""
    selection: dict[str, Sequence[int]] = {}
    for (axis, input_length), output_length in zip(input_stack.lengths.items(), output_shape, strict=True):
        name = "page" if axis == "t" and not input_stack.has_named_axes else axis
        indices = target.kept.get(name, range(input_length))
        selection[axis] = indices if len(indices) == output_length and max(indices) < input_length else ()
    if input_stack.channel_names and not target.spec.channel_names:
        selection["c"] = ()
    return selection


def _choose_description_kind(target: WriteRequest, stack: PageStack) -> str | None:
    """Return which description the output gets: "ome", "imagej", "tifffile", or None if it needs none."""
    spec = target.spec
    has_axes = bool(spec.named_axes) or stack.lengths["c"] > 1
    fits_ome = spec.dtype != "float16"
    if any(is_ome_name(name) for name in (target.name, f".{target.options.format}")):
        if not fits_ome:
            raise WriteError(f"{target.name}: OME cannot hold float16 samples; use --dtype float32, or write .tif")
        return "ome"
    if stack.kind == "imagej" and imagej.can_hold_stack(spec, stack):
        return "imagej"
    if fits_ome and (stack.kind in ("ome", "imagej") or (stack.kind == "other" and has_axes)):
        return "ome"
    return "tifffile" if has_axes or stack.unnamed_axis_lengths else None


def _build_description(
    target: WriteRequest, kind: str | None, stack: PageStack, page_shape: Sequence[int], describes_scaling: bool
) -> bytes | None:
    """Return the output's description of this kind. Only ImageJ's can include the scaling."""
    if kind == "ome":
        from imgops.io.formats.tiff import ome  # which imports the XML library

        if stack.kind == "imagej":
            stack = imagej.to_ome_stack(stack, target.metadata)
        return ome.build_description(target.spec, stack)
    if kind == "imagej":
        return imagej.build_description(stack, target.spec if describes_scaling else None)
    if kind == "tifffile":
        return build_tifffile_description(stack, page_shape)
    return None


def _geotiff_tags(
    target: WriteRequest, tiff_metadata: TiffMetadata, samples: int, band_names: Sequence[str], include_scaling: bool
) -> list[ExtraTag]:
    """Return the tags for the output's grid, GDAL's metadata and nodata. `include_scaling` covers the units too."""
    spec = target.spec
    has_same_channels = not target.source_spec or target.source_spec.shape[-1] == spec.shape[-1]
    input_bands = target.kept.get("c", range(samples) if has_same_channels else ())
    items = geotiff.select_bands(tiff_metadata.gdal_items, input_bands[:samples])
    items = [item for item in items if item.role != "unittype"]  # the spec has the units that are still true

    scaling = None
    if include_scaling:
        unit_names = spec.unit_names[:samples]
        items += [GdalItem("UNITTYPE", name, band, "unittype") for band, name in enumerate(unit_names) if name]
        if spec.scaling and spec.scaling.kind == "gdal":
            scaling = spec.scaling
    if "".join(band_names) in ("RGB", "RGBA"):  # the usual names need no tag
        band_names = ()

    extra_tags = list(geotiff.build_grid_tags(spec.placement.grid, tiff_metadata.georeference, target.name))
    if gdal_tag := geotiff.build_gdal_tag(items, band_names, scaling):
        extra_tags.append(gdal_tag)
    if spec.nodata is not None:
        extra_tags.append(tags.text_tag(tags.NODATA, str(spec.nodata))._replace(first_page_only=False))
    return extra_tags


def _colour_settings(target: WriteRequest, samples: int, kind: str | None, display: GreyDisplay) -> dict[str, Any]:
    """Return tifffile's arguments for the colour space, the colour map, and the samples that follow the colours."""
    spec = target.spec
    if samples > 1:
        colours = samples - 1 if spec.has_alpha else samples
        is_rgb = colours >= 3 and not target.metadata.has_data_channels
        extra_samples = ["unspecified"] * (colours - (3 if is_rgb else 1))
        if spec.has_alpha:
            extra_samples.append("assocalpha" if spec.premultiplied else "unassalpha")
        photometric = "rgb" if is_rgb else "minisblack"
        return {"photometric": photometric, "planarconfig": "contig", "extrasamples": extra_samples or None}

    # A colour map or min-is-white (0 is white) is written only where the reader would leave the values unchanged.
    colour_map = np.frombuffer(display.colour_map, np.uint16)
    takes_colour_map = spec.dtype == "uint16" or (spec.dtype == "uint8" and kind in ("imagej", "ome"))
    if takes_colour_map and colour_map.size == 3 * 256 ** itemsize(spec.dtype):
        return {"photometric": "palette", "colormap": colour_map.reshape(3, -1)}
    return {"photometric": "miniswhite" if display.is_inverted and kind == "imagej" else "minisblack"}


def _resolution_settings(metadata: Metadata) -> dict[str, Any]:
    """Return tifffile's arguments for the resolution, if there is one."""
    if not metadata.resolution:
        return {}
    unit_codes = {name: code for code, name in tags.RESOLUTION_UNITS.items()}
    return {
        "resolution": tuple(map(_to_rational, metadata.resolution)),
        "resolutionunit": unit_codes[metadata.resolution_unit],
    }


def _to_rational(value: float) -> tuple[int, int]:
    """Return the numerator and denominator of the nearest fraction in which both fit in 32 bits."""
    largest_denominator = max(1, int(_LARGEST_LONG / max(value, 1)))
    return Fraction(min(value, _LARGEST_LONG)).limit_denominator(largest_denominator).as_integer_ratio()
