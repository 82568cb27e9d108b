"""Interprets an EXR's channel names and attributes (its header's entries), and chooses those to write for a result.

A channel's name may start with the name of its layer, a group of channels, as in "diffuse.R". Channels are stored in
alphabetical order, so their names alone say which are red, green, blue and alpha.
"""

import struct
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from imgops.core.header import Metadata
from imgops.io.formats.exr.structure import MAX_NAME_BYTES, ExrAttributes, ExrPart
from imgops.io.formats.shared.encoder import WriteRequest

_CHANNEL_ORDER = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2, "a": 3, "alpha": 3, "x": 4, "y": 5, "z": 6}

# These describe how the file is stored, or its exact pixels, so they are never copied to an output.
_STORAGE_ATTRIBUTES = frozenset(
    b"channels compression dataWindow lineOrder tiles type chunkCount version maxSamplesPerPixel deepImageState "
    b"dwaCompressionLevel zipCompressionLevel acesImageContainerFlag textureformat preview "
    b"oiio:SHA-1 oiio:AverageColor oiio:ConstantColor".split()
)
_COLOUR_ATTRIBUTES = (b"chromaticities", b"whiteLuminance", b"adoptedNeutral", b"colorInteropID")
# These say how the image is framed for display.
_VIEWING_ATTRIBUTES = (b"displayWindow", b"pixelAspectRatio", b"screenWindowCenter", b"screenWindowWidth")
# --strip removes the attributes whose names start with these.
_STRIPPED_PREFIXES = (b"latitude", b"longitude", b"altitude", b"gps", b"exif", b"xmp")
# The chromaticities (x and y of red, green, blue and white) of a file that declares none.
_REC_709 = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, 0.3127, 0.329)


class ExrMetadata(NamedTuple):
    """What an EXR output can inherit from an EXR input. It is kept in `Metadata.exr`."""

    attributes: ExrAttributes
    channel_types: Mapping[str, str]  # by the channel's name
    window: tuple[int, int]  # the left and top of the data window, which is the rectangle of stored pixels

    def describe(self) -> dict[str, Any]:
        """Return what `info` shows: the attributes' names, and the channels' types if they differ."""
        names = [name.decode(errors="replace") for name in self.attributes if name not in _VIEWING_ATTRIBUTES]
        types = None
        if len(set(self.channel_types.values())) > 1:
            types = ", ".join(f"{name} {self.channel_types[name]}" for name in sort_channels(self.channel_types))
        return {"attributes": ", ".join(names) or None, "channel types": types}


def find_alpha(names: Collection[str]) -> str | None:
    """Return the name of the alpha channel, if any: "A", or "layer.A" if all channels are in that layer.

    An image's only channel is data, even if it is called A.
    """
    layer_prefixes = {name[: name.rfind(".") + 1] for name in names}
    alpha = layer_prefixes.pop() + "A" if len(layer_prefixes) == 1 else "A"
    return alpha if alpha in names and len(names) > 1 else None


def sort_channels(names: Collection[str]) -> tuple[str, ...]:
    """Return channel names in the order in which imgops reads them.

    That is layer by layer, starting with the channels in no layer. Within a layer it is R, G, B, A, X, Y, Z and then by
    name. The image's alpha comes last of all.
    """
    alpha = find_alpha(names)

    def sort_key(name: str) -> tuple[bool, str, int, str]:
        layer, _, channel = name.rpartition(".")
        return name == alpha, layer, _CHANNEL_ORDER.get(channel.lower(), len(_CHANNEL_ORDER)), channel

    return tuple(sorted(names, key=sort_key))


def _is_rgb(names: tuple[str, ...]) -> bool:
    """Return whether these channels are exactly red, green and blue, in any layer."""
    return [_CHANNEL_ORDER.get(name.rpartition(".")[2].lower()) for name in names] == [0, 1, 2]


def read_metadata(part: ExrPart, colour_names: tuple[str, ...]) -> Metadata:
    """Return the metadata in a part's attributes. `colour_names` are the names of its channels other than alpha."""

    def unpack(name: bytes, layout: str) -> tuple[Any, ...] | None:
        """Return an attribute's numbers, or None if it is missing or has the wrong size."""
        value = part.attributes[name].value if name in part.attributes else b""
        return struct.unpack(layout, value) if len(value) == struct.calcsize(layout) else None

    pixel_aspect = unpack(b"pixelAspectRatio", "<f")
    inheritable = ExrMetadata(
        attributes={name: value for name, value in part.attributes.items() if name not in _STORAGE_ATTRIBUTES},
        channel_types={channel.name: channel.dtype for channel in part.channels},
        window=(part.left, part.top),
    )
    return Metadata(
        has_data_channels=not _is_rgb(colour_names),
        display_window=unpack(b"displayWindow", "<4i"),
        pixel_aspect=pixel_aspect[0] if pixel_aspect else None,
        chromaticities=unpack(b"chromaticities", "<8f") or _REC_709,
        exr=inheritable,
    )


def channel_names_to_write(request: WriteRequest) -> tuple[str, ...]:
    """Return the result's own channel names if EXR can hold them all, or else names that keep the channels' order."""
    spec = request.spec
    colour_count = spec.colour_count
    colour_names = spec.channel_names[:colour_count]
    are_usable = len(set(colour_names)) == colour_count and all(map(_is_valid_name, colour_names))
    if not are_usable or (spec.has_alpha and "A" in colour_names):
        colour_names = _default_names(colour_count)
    if not spec.has_alpha:
        return colour_names

    # Alpha keeps its own name only if it would be read back as alpha.
    with_own_alpha = (*colour_names, *spec.channel_names[colour_count:])
    if len(set(with_own_alpha)) > colour_count and find_alpha(with_own_alpha) == with_own_alpha[-1]:
        return with_own_alpha
    return (*colour_names, "A")


def _is_valid_name(name: str) -> bool:
    """Return whether a channel of an EXR can have this name."""
    return "\0" not in name and 0 < len(name.encode(errors="surrogateescape")) <= MAX_NAME_BYTES


def _default_names(count: int) -> tuple[str, ...]:
    """Return names for colour channels: Y for one, R, G and B for three, and else C0, C1 and so on, padded to sort."""
    if count == 1:
        return ("Y",)
    if count == 3:
        return ("R", "G", "B")
    digits = len(str(count - 1))
    return tuple(f"C{index:0{digits}}" for index in range(count))


def attributes_to_write(request: WriteRequest) -> ExrAttributes:
    """Return the first operand's attributes that are still true of the result."""
    if request.metadata.exr is None:
        return {}
    other_files: list[ExrAttributes] = [other.exr.attributes if other.exr else {} for other in request.other_metadata]
    has_new_channels = request.kept.get("c") == ()  # none of the input's channels is kept as it was

    def is_still_true(name: bytes, value: object) -> bool:
        if name in _VIEWING_ATTRIBUTES:
            return True
        if name in _COLOUR_ATTRIBUTES and has_new_channels:
            return False
        if request.options.strip and name.lower().startswith(_STRIPPED_PREFIXES):
            return False
        if request.is_sum_of_frames and name == b"expTime":
            return False
        return all(attributes.get(name) == value for attributes in other_files)

    return {name: value for name, value in request.metadata.exr.attributes.items() if is_still_true(name, value)}
