"""OME-XML: which page is which plane, and the calibration of images, channels and planes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from math import inf, prod
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import AxisSpacing, ImageSpec
from imgops.io.formats.tiff.stack import Plane, Position, Stack, plain_stack

TYPES = {name: name for name in ("uint8", "int8", "uint16", "int16", "uint32", "int32")}
TYPES |= {"float32": "float", "float64": "double"}
_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_MODULO = "openmicroscopy.org/omero/dimension/modulo"
# The attributes that carry over, each with its unit.
_PIXELS = ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ", "TimeIncrement")
_CHANNEL = (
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
_NO_PHYSICAL_UNITS = ("pixel", "reference frame")
_PLANE = ("DeltaT", "ExposureTime", "PositionX", "PositionY", "PositionZ")


def _among(attributes: Mapping[str, Any], names: Iterable[str]) -> dict[str, str]:
    return {key: str(value) for key, value in attributes.items() if key.removesuffix("Unit") in names}


def _own_entries(root: Element, file_name: str) -> set[Element]:
    """The TiffData elements that speak of this file, whatever it is called now."""
    files = {entry: entry.find("{*}UUID") for entry in root.iterfind("{*}Image/{*}Pixels/{*}TiffData")}
    named = {
        entry: ((uuid.text or "").strip(), uuid.get("FileName")) for entry, uuid in files.items() if uuid is not None
    }
    if len(set(named.values())) == 1:
        return set(files)
    by_uuid = {entry for entry, (uuid, _) in named.items() if uuid == root.get("UUID")}
    by_name = {entry for entry, (_, name) in named.items() if name == file_name}
    return (files.keys() - named.keys()) | (by_uuid or by_name)


def _directory_numbers(pixels: Element, entries: Sequence[Element], samples: int, first: int, most: int) -> Array:
    """The TIFF directory of each plane along T, Z and C, or -1. With no entries, they follow on from `first`."""
    order = pixels.attrib["DimensionOrder"][:1:-1]  # outermost first
    sizes = {letter: int(pixels.attrib[f"Size{letter}"]) for letter in "TZC"}
    sizes["C"] = max(1, sizes["C"] // samples)
    shape = [sizes[letter] for letter in order]
    if not 0 < (count := prod(shape)) <= most:
        raise ValueError("this file cannot hold all its planes")
    numbers = np.full(count, -1) if entries else np.arange(first, first + count)
    for entry in entries:
        start = 0
        for letter in order:
            start = start * sizes[letter] + int(entry.get(f"First{letter}", 0))
        directory = int(entry.get("IFD", 0))
        planes = int(entry.get("PlaneCount", entry.get("NumPlanes", 1 if "IFD" in entry.attrib else count)))
        run = numbers[start : start + (planes or count)]
        run[:] = range(directory, directory + len(run))
    return numbers.reshape(shape).transpose([order.index(letter) for letter in "TZC"])


def _position(image: Element, pixels: Element, channels: int) -> Position:
    described = [_among(each.attrib, _CHANNEL) for each in pixels.iterfind("{*}Channel")]
    return Position(_among(pixels.attrib, _PIXELS), described if len(described) == channels else (), image.get("Name"))


def _planes(pixels: Element, position: int) -> dict[Plane, dict[str, str]]:
    return {
        (position, *(int(each.get(f"The{letter}", 0)) for letter in "TZC")): _among(each.attrib, _PLANE)
        for each in pixels.iterfind("{*}Plane")
    }


def _whole_images(root: Element, file_name: str, samples: int, directories: Sequence[int]) -> Stack:
    """Raises ValueError or KeyError unless the pages are just the planes of whole images of one shape."""
    own = _own_entries(root, file_name)
    numbers, positions, planes = list[Array](), list[Position](), dict[Plane, dict[str, str]]()
    for image in root.iterfind("{*}Image"):
        for pixels in image.iterfind("{*}Pixels"):
            entries = pixels.findall("{*}TiffData")
            if (entries and own.isdisjoint(entries)) or pixels.find("{*}MetadataOnly") is not None:
                continue
            entries = [entry for entry in entries if entry in own]
            first = len(numbers) * numbers[0].size if numbers else 0
            numbers.append(_directory_numbers(pixels, entries, samples, first, len(directories) - first))
            planes |= _planes(pixels, len(positions))
            positions.append(_position(image, pixels, numbers[-1].shape[-1]))
    stacked = np.stack(numbers)
    if sorted(stacked.ravel().tolist()) != list(directories):
        raise ValueError("its planes are not its pages")
    order, channels = np.searchsorted(directories, stacked).ravel().tolist(), stacked.shape[-1]
    if any(each.get("Namespace") == _MODULO for each in root.iterfind(".//{*}XMLAnnotation")):
        # Further axes are folded into these, so their names are not the whole truth.
        return Stack("ome", (1, len(order) // channels, 1, channels), False, positions[:1], order=order)
    return Stack("ome", stacked.shape, True, positions, planes, order)


def read(description: str, file_name: str, samples: int, directories: Sequence[int]) -> Stack:
    """`directories` are the numbers that the pages have in the file."""
    plain = plain_stack("ome", len(directories))
    try:
        root = ElementTree.fromstring(description)
    except ElementTree.ParseError:
        return plain
    try:
        return _whole_images(root, file_name, samples, directories)
    except (KeyError, ValueError):
        images = _images_in_file(root, file_name) or root.findall("{*}Image/{*}Pixels")[:1]
        if not images:  # the description is in another file of the dataset
            return plain._replace(unknown_axes=root.find("{*}BinaryOnly") is not None)
        positions = [Position(_among(images[0].attrib, _PIXELS[:2]))]
        return plain._replace(positions=positions, unknown_axes=not _is_one_series(images, samples))


def _images_in_file(root: Element, file_name: str) -> list[Element]:
    """Return the Pixels element of each image that has planes in this file."""
    own = _own_entries(root, file_name)
    return [each for each in root.iterfind("{*}Image/{*}Pixels") if not own.isdisjoint(each.iterfind("{*}TiffData"))]


def _long_axes(pixels: Element, samples: int) -> list[str]:
    """Return the letters of the axes along which an image has several pages."""
    one_page = {"T": ("1",), "Z": ("1",), "C": ("1", str(samples))}
    return [letter for letter, sizes in one_page.items() if pixels.get(f"Size{letter}", "1") not in sizes]


def _is_one_series(images: Sequence[Element], samples: int) -> bool:
    """Return whether the pages of these images lie along just one of time, depth and the stage positions."""
    axes = {letter for pixels in images for letter in _long_axes(pixels, samples)}
    return "C" not in axes and len(axes) + (len(images) > 1) < 2


def spacing(calibration: Mapping[str, Any]) -> tuple[AxisSpacing, ...]:
    """Return the pixel sizes and the time step that these attributes of OME's Pixels element state."""
    steps = []
    for axis, key in zip("xyzt", _PIXELS, strict=True):
        unit = calibration.get(f"{key}Unit", "s" if axis == "t" else "µm")
        with suppress(KeyError, ValueError):
            if 0 < (size := abs(float(calibration[key]))) < inf and unit not in _NO_PHYSICAL_UNITS:
                steps.append(AxisSpacing(axis, size, unit))
    return tuple(steps)


def _add_channels(pixels: Element, number: int, position: Position, names: Sequence[str], samples: int) -> None:
    for c, name in enumerate(names):
        attributes = _among(position.channels[c], _CHANNEL) if position.channels else {}
        attributes |= {"Name": name} if name else {}
        SubElement(pixels, "Channel", attributes, ID=f"Channel:{number}:{c}", SamplesPerPixel=str(samples))


def _add_unnamed_axis(root: Element, image: Element, length: int) -> None:
    """OME has no plain pages. They lie along T, with a note that it stands for something other than time."""
    SubElement(image, "AnnotationRef", ID="Annotation:0")
    annotation = SubElement(
        SubElement(root, "StructuredAnnotations"), "XMLAnnotation", ID="Annotation:0", Namespace=_MODULO
    )
    modulo = SubElement(SubElement(annotation, "Value"), "Modulo")
    modulo.set("namespace", "http://www.openmicroscopy.org/Schemas/Additions/2011-09")
    SubElement(modulo, "ModuloAlongT", Type="other", Start="0", End=str(length - 1))


def description(spec: ImageSpec, stack: Stack) -> bytes:
    """The XML for pages that are stored in the order of the stack's axes. It has no UUID, which would vary."""
    _, frames, slices, paged = stack.shape
    _, rows, columns, channels = spec.shape
    planes = frames * slices * paged
    sizes = {"SizeX": columns, "SizeY": rows, "SizeC": channels, "SizeZ": slices, "SizeT": frames}
    layout = {"DimensionOrder": "XYCZT", "Type": TYPES[spec.dtype]} | {key: str(n) for key, n in sizes.items()}
    layout |= {"Interleaved": "true"} if paged < channels else {}
    names = spec.channel_names if len(spec.channel_names) == paged else ("",) * paged
    root = Element("OME", xmlns=_SCHEMA)
    for p, position in enumerate(stack.positions):
        image = SubElement(root, "Image", {"Name": position.name} if position.name else {}, ID=f"Image:{p}")
        pixels = SubElement(image, "Pixels", layout | _among(position.calibration, _PIXELS), ID=f"Pixels:{p}")
        _add_channels(pixels, p, position, names, channels // paged)
        SubElement(pixels, "TiffData", IFD=str(p * planes), PlaneCount=str(planes))
        for t, z, c in np.ndindex(frames, slices, paged) if stack.planes else ():
            if attributes := _among(stack.planes.get((p, t, z, c), {}), _PLANE):
                SubElement(pixels, "Plane", attributes, TheT=str(t), TheZ=str(z), TheC=str(c))
    if not stack.named and frames > 1:
        _add_unnamed_axis(root, image, frames)
    return b'<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, "unicode").encode()
