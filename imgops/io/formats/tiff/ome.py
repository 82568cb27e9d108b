"""Reads and builds OME-XML, the Open Microscopy Environment's description of the pages of a TIFF.

An OME Image is one position of the microscope's stage (P). Its Pixels element gives its pixel sizes, and its lengths
along time (T), depth (Z) and channels (C). A plane is the 2-D image at one T, Z and C. TiffData elements say which
directory (IFD, a stored page) holds each plane, in this file or in another file of the same dataset.

The XML is built here because `tifffile.OmeXml` always writes a UUID, names every image that has no name, and writes a
Plane element for all planes or for none.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from math import inf, prod
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import AxisSpacing, ImageSpec
from imgops.io.formats.tiff.stack import PageStack, PlaneIndex, StagePosition, plain_stack

_PIXEL_TYPES = {name: name for name in ("uint8", "int8", "uint16", "int16", "uint32", "int32")}
_PIXEL_TYPES |= {"float32": "float", "float64": "double"}
_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_MODULO = "openmicroscopy.org/omero/dimension/modulo"  # the annotation for further axes, folded into T, Z or C
_NON_PHYSICAL_UNITS = ("pixel", "reference frame")

# The attributes that are copied to the output. Each may have its unit in a second one, such as PhysicalSizeXUnit.
_PIXEL_SIZE_ATTRIBUTES = ("PhysicalSizeX", "PhysicalSizeY")
_PIXELS_ATTRIBUTES = (*_PIXEL_SIZE_ATTRIBUTES, "PhysicalSizeZ", "TimeIncrement")
_PLANE_ATTRIBUTES = ("DeltaT", "ExposureTime", "PositionX", "PositionY", "PositionZ")
_CHANNEL_ATTRIBUTES = (
    "Name",
    "Color",
    "Fluor",
    "EmissionWavelength",
    "ExcitationWavelength",
    "PinholeSize",
    "NDFilter",
    "IlluminationType",
    "AcquisitionMode",
    "ContrastMethod",
)


def _select_attributes(attributes: Mapping[str, Any], names: Iterable[str]) -> dict[str, str]:
    """Return the attributes with these names, and their units, as text."""
    return {key: str(value) for key, value in attributes.items() if key.removesuffix("Unit") in names}


# Reading


def parse_stack(description: str, file_name: str, samples: int, directories: Sequence[int]) -> PageStack:
    """Return the stack that the XML describes, or one without named axes if the XML is malformed or does not fit.

    `directories` has each page's index in the file, and `samples` is the pages' samples per pixel.
    """
    plain = plain_stack("ome", len(directories))
    try:
        root = ElementTree.fromstring(description)
    except ElementTree.ParseError:
        return plain
    try:
        return _parse_whole_images(root, file_name, samples, directories)
    except (KeyError, ValueError):
        # The axes cannot be used, but the pixel size still can.
        images = _pixels_in_file(root, file_name) or root.findall("{*}Image/{*}Pixels")[:1]
        if not images:  # BinaryOnly means that the description is in another file of the dataset
            return plain._replace(has_unknown_axes=root.find("{*}BinaryOnly") is not None)
        positions = [StagePosition(_select_attributes(images[0].attrib, _PIXEL_SIZE_ATTRIBUTES))]
        return plain._replace(positions=positions, has_unknown_axes=not _lie_along_one_axis(images, samples))


def _parse_whole_images(root: Element, file_name: str, samples: int, directories: Sequence[int]) -> PageStack:
    """Return the stack of the images in this file.

    Raise a ValueError or a KeyError unless the pages are exactly the planes of whole images of one shape.
    """
    local_entries = _tiff_data_in_file(root, file_name)
    directory_maps: list[Array] = []
    positions: list[StagePosition] = []
    planes: dict[PlaneIndex, dict[str, str]] = {}
    for image in root.iterfind("{*}Image"):
        for pixels in image.iterfind("{*}Pixels"):
            entries = pixels.findall("{*}TiffData")
            is_in_other_file = entries and local_entries.isdisjoint(entries)
            if is_in_other_file or pixels.find("{*}MetadataOnly") is not None:
                continue
            entries = [entry for entry in entries if entry in local_entries]
            pages_used = len(directory_maps) * directory_maps[0].size if directory_maps else 0
            directory_map = _map_planes(pixels, entries, samples, pages_used, len(directories) - pages_used)
            directory_maps.append(directory_map)
            planes |= _parse_planes(pixels, len(positions))
            positions.append(_parse_position(image, pixels, directory_map.shape[-1]))

    all_directories = np.stack(directory_maps)  # along P, T, Z and C
    if sorted(all_directories.ravel().tolist()) != list(directories):
        raise ValueError("its planes are not its pages")
    stored_pages = np.searchsorted(directories, all_directories).ravel().tolist()

    if any(annotation.get("Namespace") == _MODULO for annotation in root.iterfind(".//{*}XMLAnnotation")):
        # Further axes are folded into these, so their names cannot be trusted.
        channels = all_directories.shape[-1]
        shape = (1, len(stored_pages) // channels, 1, channels)
        return PageStack("ome", shape, has_named_axes=False, positions=positions[:1], stored_pages=stored_pages)
    return PageStack("ome", all_directories.shape, positions=positions, planes=planes, stored_pages=stored_pages)


def _tiff_data_in_file(root: Element, file_name: str) -> set[Element]:
    """Return the TiffData elements that refer to this file, even if it has been renamed."""
    entries = root.findall("{*}Image/{*}Pixels/{*}TiffData")
    files = {}  # the UUID and the name of the file, for each entry that refers to one
    for entry in entries:
        uuid_element = entry.find("{*}UUID")
        if uuid_element is not None:
            files[entry] = (uuid_element.text or "").strip(), uuid_element.get("FileName")
    if len(set(files.values())) == 1:  # the only file that is mentioned must be this one
        return set(entries)
    by_uuid = {entry for entry, (uuid, _) in files.items() if uuid == root.get("UUID")}
    by_name = {entry for entry, (_, name) in files.items() if name == file_name}
    without_file = set(entries) - files.keys()
    return without_file | (by_uuid or by_name)


def _map_planes(
    pixels: Element, entries: Sequence[Element], samples: int, first_directory: int, most_planes: int
) -> Array:
    """Return the directory number of each plane of an image, along T, Z and C, or -1 for a plane that has none.

    `entries` are the image's TiffData elements. Without any, its planes follow in order from `first_directory`. Raise a
    ValueError if it has more than `most_planes`.
    """
    axis_order = pixels.attrib["DimensionOrder"][2:][::-1]  # without X and Y, and outermost first
    sizes = {letter: int(pixels.attrib[f"Size{letter}"]) for letter in "TZC"}
    sizes["C"] = max(1, sizes["C"] // samples)  # SizeC counts an RGB plane as three
    shape = [sizes[letter] for letter in axis_order]
    count = prod(shape)
    if not 0 < count <= most_planes:
        raise ValueError("this file cannot hold all its planes")

    numbers = np.full(count, -1) if entries else np.arange(first_directory, first_directory + count)
    for entry in entries:
        first_plane = 0
        for letter in axis_order:
            first_plane = first_plane * sizes[letter] + int(entry.get(f"First{letter}", 0))
        directory = int(entry.get("IFD", 0))
        default_count = 1 if "IFD" in entry.attrib else count
        plane_count = int(entry.get("PlaneCount", entry.get("NumPlanes", default_count))) or count
        run = numbers[first_plane : first_plane + plane_count]
        run[:] = range(directory, directory + len(run))
    return numbers.reshape(shape).transpose([axis_order.index(letter) for letter in "TZC"])


def _parse_position(image: Element, pixels: Element, channel_count: int) -> StagePosition:
    """Return an image's name, pixel sizes and time step, and its channels' attributes if it lists every channel."""
    channels = [_select_attributes(channel.attrib, _CHANNEL_ATTRIBUTES) for channel in pixels.iterfind("{*}Channel")]
    calibration = _select_attributes(pixels.attrib, _PIXELS_ATTRIBUTES)
    return StagePosition(calibration, channels if len(channels) == channel_count else (), image.get("Name"))


def _parse_planes(pixels: Element, position: int) -> dict[PlaneIndex, dict[str, str]]:
    """Return the attributes of each Plane element of the image at this stage position."""
    planes: dict[PlaneIndex, dict[str, str]] = {}
    for plane in pixels.iterfind("{*}Plane"):
        t, z, c = (int(plane.get(name, 0)) for name in ("TheT", "TheZ", "TheC"))
        planes[position, t, z, c] = _select_attributes(plane.attrib, _PLANE_ATTRIBUTES)
    return planes


def _pixels_in_file(root: Element, file_name: str) -> list[Element]:
    """Return the Pixels element of each image that has planes in this file."""
    local_entries = _tiff_data_in_file(root, file_name)
    all_pixels = root.iterfind("{*}Image/{*}Pixels")
    return [pixels for pixels in all_pixels if not local_entries.isdisjoint(pixels.iterfind("{*}TiffData"))]


def _long_axes(pixels: Element, samples: int) -> list[str]:
    """Return the letters of the axes along which an image has several pages."""
    sizes_of_one_page = {"T": ("1",), "Z": ("1",), "C": ("1", str(samples))}
    return [letter for letter, sizes in sizes_of_one_page.items() if pixels.get(f"Size{letter}", "1") not in sizes]


def _lie_along_one_axis(images: Sequence[Element], samples: int) -> bool:
    """Return whether the pages of these Pixels elements lie along at most one axis, which is not the channels."""
    axes = {letter for pixels in images for letter in _long_axes(pixels, samples)}
    if len(images) > 1:
        axes.add("P")
    return "C" not in axes and len(axes) < 2


def axis_spacings(calibration: Mapping[str, Any]) -> tuple[AxisSpacing, ...]:
    """Return the pixel sizes and the time step in the attributes of a Pixels element."""
    spacings = []
    for axis, key in zip("xyzt", _PIXELS_ATTRIBUTES, strict=True):
        unit = calibration.get(f"{key}Unit", "s" if axis == "t" else "µm")
        with suppress(KeyError, ValueError):
            size = abs(float(calibration[key]))
            if 0 < size < inf and unit not in _NON_PHYSICAL_UNITS:
                spacings.append(AxisSpacing(axis, size, unit))
    return tuple(spacings)


# Writing


def build_description(spec: ImageSpec, stack: PageStack) -> bytes:
    """Return the XML for pages that are stored in the order of the stack's axes.

    It has no UUID, which would make the output differ from run to run.
    """
    _, time_points, slices, channel_pages = stack.shape
    _, rows, columns, channels = spec.shape
    plane_count = time_points * slices * channel_pages
    sizes = {"SizeX": columns, "SizeY": rows, "SizeC": channels, "SizeZ": slices, "SizeT": time_points}
    layout = {"DimensionOrder": "XYCZT", "Type": _PIXEL_TYPES[spec.dtype]}
    layout |= {key: str(size) for key, size in sizes.items()}
    if channel_pages < channels:
        layout["Interleaved"] = "true"
    names = spec.channel_names if len(spec.channel_names) == channel_pages else ("",) * channel_pages

    root = Element("OME", xmlns=_SCHEMA)
    for p, position in enumerate(stack.positions):
        image = SubElement(root, "Image", {"Name": position.name} if position.name else {}, ID=f"Image:{p}")
        calibration = _select_attributes(position.calibration, _PIXELS_ATTRIBUTES)
        pixels = SubElement(image, "Pixels", layout | calibration, ID=f"Pixels:{p}")
        _add_channels(pixels, p, position, names, channels // channel_pages)
        SubElement(pixels, "TiffData", IFD=str(p * plane_count), PlaneCount=str(plane_count))
        if stack.planes:
            _add_planes(pixels, p, stack)
    if not stack.has_named_axes and time_points > 1:
        _add_unnamed_axis(root, image, time_points)
    return b'<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, "unicode").encode()


def _add_channels(pixels: Element, p: int, position: StagePosition, names: Sequence[str], samples: int) -> None:
    """Add a Channel element for each name to the Pixels element of stage position `p`."""
    for c, name in enumerate(names):
        attributes = _select_attributes(position.channels[c], _CHANNEL_ATTRIBUTES) if position.channels else {}
        if name:
            attributes["Name"] = name
        SubElement(pixels, "Channel", attributes, ID=f"Channel:{p}:{c}", SamplesPerPixel=str(samples))


def _add_planes(pixels: Element, p: int, stack: PageStack) -> None:
    """Add a Plane element for each plane of stage position `p` that has attributes."""
    for t, z, c in np.ndindex(stack.shape[1:]):
        if attributes := _select_attributes(stack.planes.get((p, t, z, c), {}), _PLANE_ATTRIBUTES):
            SubElement(pixels, "Plane", attributes, TheT=str(t), TheZ=str(z), TheC=str(c))


def _add_unnamed_axis(root: Element, image: Element, length: int) -> None:
    """Add the annotation that T stands for something other than time, because OME has no unnamed axis."""
    SubElement(image, "AnnotationRef", ID="Annotation:0")
    annotations = SubElement(root, "StructuredAnnotations")
    annotation = SubElement(annotations, "XMLAnnotation", ID="Annotation:0", Namespace=_MODULO)
    modulo = SubElement(SubElement(annotation, "Value"), "Modulo")
    modulo.set("namespace", "http://www.openmicroscopy.org/Schemas/Additions/2011-09")
    SubElement(modulo, "ModuloAlongT", Type="other", Start="0", End=str(length - 1))
