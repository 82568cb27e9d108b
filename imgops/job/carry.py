"""What a writer is given: the result's form, and what of A's metadata is still true of it."""

from imgops.formats.shared.protocol import Target
from imgops.job.inputs import Inputs
from imgops.job.selected import origin_of
from imgops.resolve.selection import Kept
from imgops.spec.filetypes import require_fit, written_format
from imgops.spec.header import Form, Header, Metadata
from imgops.spec.recipe import Recipe
from imgops.spec.reduction import Reduction

_PROFILE_SPACES = {b"GRAY", b"RGB ", b"CMYK", b"Lab ", b"YCbr"}


def _kept_channels(a: Form, result: Form, selected: tuple[int, ...] | None) -> Kept:
    """Which of its file's channels the result's are, unless they are all of them in order."""
    own = selected or tuple(range(a.shape[-1]))
    if selected == () or result.shape[-1] - result.alpha != a.shape[-1] - a.alpha:
        return {"c": ()}
    kept = own[: result.shape[-1]]
    return {} if selected is None and kept == own else {"c": kept}


def _still_true(a: Header, result: Form, same_colours: bool, strip: bool) -> Metadata:
    metadata, colours = a.metadata, result.shape[-1] - result.alpha
    space = {1: b"GRAY", 3: b"RGB "}.get(colours)
    if not same_colours:
        metadata = metadata._replace(icc=None, png_colour=())
    elif metadata.icc and metadata.icc[16:20] in _PROFILE_SPACES - {space}:
        metadata = metadata._replace(icc=None)
    if [name.rpartition(".")[2] for name in result.channel_names[:colours]] == ["R", "G", "B"]:
        metadata = metadata._replace(bands=result.paged_channels and metadata.bands)  # picked from many, they are RGB
    return metadata._replace(exif=None, xmp=None) if strip else metadata


def target_for(inputs: Inputs, recipe: Recipe, name: str, extension: str) -> Target:
    """Refuses a format that cannot hold the result."""
    kind = written_format(extension, recipe.shape[-1])
    require_fit(kind, recipe.form, name)
    a, result = inputs.given[0].header, recipe.form
    bands = Metadata(bands=recipe.shape[-1] - result.alpha > 4)
    target = Target(name, kind, result, bands, inputs.options, recipe.array_shape, recipe.array_axes)
    if not a.form.picture:
        return target
    if isinstance(reduction := inputs.sources[0].made_from, Reduction):
        others = [file.header.metadata for file in reduction.files[1:]]
        target = target._replace(others=others, total=reduction.method == "sum", frames=reduction.frames)
        source, kept = reduction.first, reduction.kept
    else:
        origin, kept = origin_of(inputs.sources[0])
        source = origin.header.form
    kept = {**kept, **_kept_channels(a.form, result, kept.get("c"))}
    own = tuple(range(source.shape[-1] - source.alpha))
    same_colours = inputs.verb != "mask" and kept.get("c", own)[: result.shape[-1] - result.alpha] == own
    metadata = _still_true(a, result, same_colours, inputs.options["strip"])
    return target._replace(metadata=metadata, source=source, kept=kept)
