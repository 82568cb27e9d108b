"""What of A's metadata is still true of the result."""

from math import prod

from imgops.spec.header import Header, Metadata, Stack
from imgops.spec.recipe import Comparison, Recipe

_PROFILE_SPACES = {b"GRAY", b"RGB ", b"CMYK", b"Lab ", b"YCbr"}
_PER_PAGE = ("Labels", "LUTs", "Channel")


def with_exif(metadata: Metadata, block: bytes | None) -> Metadata:
    """The metadata with an EXIF block, and the orientation that it gives."""
    if not block:
        return metadata
    from imgops.formats import exif  # which imports Pillow

    if metadata.resolution is None:
        own = exif.resolution(block)
        metadata = metadata._replace(resolution=own.resolution, unit=own.unit)
    return metadata._replace(exif=block, orientation=exif.orientation(block))


def exif_block(metadata: Metadata) -> bytes | None:
    """The EXIF block to write, with the prefix that JPEG wants."""
    if not metadata.exif and metadata.orientation == 1:
        return None
    from imgops.formats import exif

    return exif.carried(metadata)


def _resized(stack: Stack, pages: int) -> Stack:
    """The stack after --page or --lag has left fewer pages."""
    long = [name for name, size in stack.axes if size > 1]
    calibration = {key: value for key, value in stack.calibration.items() if key not in _PER_PAGE}
    return Stack(stack.kind, ((long[0], pages),) if len(long) == 1 else (), calibration)


def carried_over(a: Header, recipe: Recipe) -> Metadata:
    metadata, colours = a.metadata, recipe.shape[-1] - recipe.form.alpha
    if not a.form.picture:
        return Metadata(bands=colours > 4)
    space = {1: b"GRAY", 3: b"RGB "}.get(colours)
    if isinstance(recipe.operation, Comparison) or colours != recipe.operands[0].colours:
        metadata = metadata._replace(icc=None, png_colour=())
    elif metadata.icc and metadata.icc[16:20] in _PROFILE_SPACES - {space}:
        metadata = metadata._replace(icc=None)
    if (stack := metadata.stack) and prod(size for _, size in stack.axes) != recipe.shape[0]:
        metadata = metadata._replace(stack=_resized(stack, recipe.shape[0]))
    return metadata
