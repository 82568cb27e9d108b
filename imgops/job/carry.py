"""What of A's metadata is still true of the result."""

from imgops.spec.header import Header, Metadata
from imgops.spec.options import Options
from imgops.spec.recipe import Comparison, Recipe

_PROFILE_SPACES = {b"GRAY", b"RGB ", b"CMYK", b"Lab ", b"YCbr"}


def carried_over(a: Header, recipe: Recipe, options: Options) -> Metadata:
    metadata, colours = a.metadata, recipe.shape[-1] - recipe.form.alpha
    if not a.form.picture:
        return Metadata(bands=colours > 4)
    space = {1: b"GRAY", 3: b"RGB "}.get(colours)
    if isinstance(recipe.operation, Comparison) or colours != recipe.operands[0].colours:
        metadata = metadata._replace(icc=None, png_colour=())
    elif metadata.icc and metadata.icc[16:20] in _PROFILE_SPACES - {space}:
        metadata = metadata._replace(icc=None)
    return metadata._replace(exif=None, xmp=None) if options["strip"] else metadata
