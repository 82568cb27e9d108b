"""What an EXR's channel names and attributes mean, and which of them are still true of a result."""

import struct
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from imgops.core.header import Metadata
from imgops.io.formats.exr.structure import LONGEST_NAME, Attributes, Part
from imgops.io.formats.shared.encoder import WriteRequest

_RANKS = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2, "a": 3, "alpha": 3, "x": 4, "y": 5, "z": 6}
# These speak of how the file is stored, or of its very pixels.
_NEVER_CARRIED = frozenset(
    b"channels compression dataWindow lineOrder tiles type chunkCount version maxSamplesPerPixel deepImageState "
    b"dwaCompressionLevel zipCompressionLevel acesImageContainerFlag textureformat preview "
    b"oiio:SHA-1 oiio:AverageColor oiio:ConstantColor".split()
)
_OF_COLOUR = (b"chromaticities", b"whiteLuminance", b"adoptedNeutral", b"colorInteropID")
_STRIPPED = (b"latitude", b"longitude", b"altitude", b"gps", b"exif", b"xmp")  # names that start so
_OF_THE_FRAME = (b"displayWindow", b"pixelAspectRatio", b"screenWindowCenter", b"screenWindowWidth")
_REC_709 = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, 0.3127, 0.329)  # what the format assumes where a file states none


class ExrMetadata(NamedTuple):
    attributes: Attributes
    types: Mapping[str, str]  # each channel's
    window: tuple[int, int]

    @classmethod
    def of(cls, part: Part) -> "ExrMetadata":
        attributes = {name: value for name, value in part.attributes.items() if name not in _NEVER_CARRIED}
        return cls(attributes, {channel.name: channel.dtype for channel in part.channels}, (part.left, part.top))

    def describe(self) -> dict[str, Any]:
        names = [name.decode(errors="replace") for name in self.attributes if name not in _OF_THE_FRAME]
        mixed = len(set(self.types.values())) > 1
        types = ", ".join(f"{name} {self.types[name]}" for name in in_order(self.types)) if mixed else None
        return {"attributes": ", ".join(names) or None, "channel types": types}


def alpha_among(names: Collection[str]) -> str | None:
    """The unlayered A, or the A of the only layer. An A that is alone is data."""
    layers = {name[: name.rfind(".") + 1] for name in names}
    alpha = layers.pop() + "A" if len(layers) == 1 else "A"
    return alpha if alpha in names and len(names) > 1 else None


def in_order(names: Collection[str]) -> tuple[str, ...]:
    """Layer by layer, the unlayered channels first; within a layer R, G, B, A, X, Y, Z and then by name; alpha last."""
    alpha = alpha_among(names)

    def rank(name: str) -> tuple[bool, str, int, str]:
        layer, _, channel = name.rpartition(".")
        return name == alpha, layer, _RANKS.get(channel.lower(), len(_RANKS)), channel

    return tuple(sorted(names, key=rank))


def is_rgb(colours: tuple[str, ...]) -> bool:
    return [_RANKS.get(name.rpartition(".")[2].lower()) for name in colours] == [0, 1, 2]


def read_metadata(part: Part, colours: tuple[str, ...]) -> Metadata:
    """Return what a part's attributes state. `colours` are the names of its channels, less alpha."""

    def numbers(name: bytes, layout: str) -> tuple[Any, ...] | None:
        value = part.attributes[name].value if name in part.attributes else b""
        return struct.unpack(layout, value) if len(value) == struct.calcsize(layout) else None

    return Metadata(
        bands=not is_rgb(colours),
        display_window=numbers(b"displayWindow", "<4i"),
        pixel_aspect=(numbers(b"pixelAspectRatio", "<f") or [None])[0],
        chromaticities=numbers(b"chromaticities", "<8f") or _REC_709,
        exr=ExrMetadata.of(part),
    )


def names_to_write(target: WriteRequest) -> tuple[str, ...]:
    """The result's own names where EXR can hold them all, and else ones that read back in the same order."""
    spec = target.spec
    count = spec.colours
    colours = spec.channel_names[:count]
    sizes = [len(name.encode(errors="surrogateescape")) for name in colours if "\0" not in name]
    usable = len(set(colours)) == len(sizes) == count and 0 < min(sizes) <= max(sizes) <= LONGEST_NAME
    if not usable or (spec.alpha and "A" in colours):
        numbered = tuple(f"C{index:0{len(str(count - 1))}}" for index in range(count))
        colours = {1: ("Y",), 3: ("R", "G", "B")}.get(count, numbered)
    if not spec.alpha:
        return colours
    own = (*colours, *spec.channel_names[count:])
    return own if len(set(own)) > count and alpha_among(own) == own[-1] else (*colours, "A")


def attributes_to_write(target: WriteRequest) -> Attributes:
    if target.metadata.exr is None:
        return {}
    others: list[Attributes] = [other.exr.attributes if other.exr else {} for other in target.others]

    def is_still_true(name: bytes, value: object) -> bool:
        if name in _OF_THE_FRAME:
            return True
        if name in _OF_COLOUR and target.kept.get("c") == ():
            return False
        if target.options.strip and name.lower().startswith(_STRIPPED):
            return False
        if target.total and name == b"expTime":
            return False
        return all(other.get(name) == value for other in others)

    return {name: value for name, value in target.metadata.exr.attributes.items() if is_still_true(name, value)}
