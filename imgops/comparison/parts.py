"""Splits files of several parts or layers into pieces that are compared one at a time.

Parts are the named images in one file, such as FITS extensions. Each is compared with the other file's part of the
same name, and the verdicts are merged.

Layers are groups of an EXR's channels. A depth channel with values of 10,000 would swamp colours that are below 1, so
`verdict.py` checks --require for each layer by itself.
"""

from collections.abc import Sequence
from fractions import Fraction
from shlex import quote
from typing import Any

from imgops.core.inputs import Constant, InputInfo
from imgops.core.option_types import METADATA_KINDS, Allowance, AxisSelection
from imgops.core.params import VerdictParams
from imgops.core.recipe import Recipe
from imgops.core.results import Verdict
from imgops.errors import Disagreement
from imgops.pipeline.context import JobContext
from imgops.pipeline.plan.metadata import require_same_metadata
from imgops.pipeline.run import open_job
from imgops.pipeline.selection import select

Layers = dict[str, list[int]]  # the indices of each layer's colour channels, by the layer's name

COLOUR_LAYER = "RGB"  # the name given to the channels R, G and B that have no layer prefix


def join_notes(*notes: str | None) -> str | None:
    """Return the notes that are not empty as one message for a verdict, or None if there are none."""
    return "; ".join(filter(None, notes)) or None


def find_parts(context: JobContext) -> tuple[str, ...]:
    """Return the names of the parts to compare, or () if no operand has several.

    Two files of one part each are compared whatever those are called. Otherwise, raise a Disagreement if the files
    have different parts or different tables.
    """
    operands = [info for info in context.inputs if info.role == "operand"]
    a, b = operands[0].header, operands[-1].header  # both are A's if B is a number
    if len(a.spec.parts) < 2 and len(b.spec.parts) < 2:
        return ()
    if set(a.spec.parts) != set(b.spec.parts):
        # A file of one unnamed image is not narrowed by --select part=, so it can be compared with any part.
        common = [part for part in a.spec.parts or b.spec.parts if part in (b.spec.parts or a.spec.parts)]
        selection = f"--select {quote('part=' + common[0])}" if common else "--page 0"
        raise Disagreement(
            f"{a.name} has {_describe_parts(a.spec.parts)} but {b.name} has {_describe_parts(b.spec.parts)}; "
            f"compare one part, as with {selection}"
        )

    # Tables belong to no part, so they are compared here. All other metadata is compared part by part.
    options = context.options
    ignored_kinds = tuple(kind for kind in METADATA_KINDS if kind != "tables" or options.ignores(kind))
    requirements = context.operation.requirements(options, ())
    require_same_metadata(operands, options._replace(ignore_metadata=ignored_kinds), requirements)
    return a.spec.parts


def _describe_parts(parts: Sequence[str]) -> str:
    """Return a file's parts in words, for a message."""
    return f"the parts {', '.join(parts)}" if len(parts) > 1 else "one part"


def open_part(context: JobContext, part: str) -> JobContext:
    """Open the job again with only the named part of each operand."""
    other_selections = [selection for selection in context.options.select if selection.axis != "part"]
    selections = (*other_selections, AxisSelection("part", (part,)))
    options = context.options._replace(select=selections, is_one_of_several_parts=True)
    if options.allow:  # `merge_part_verdicts` applies --allow to the total, so no part may fail it here
        options = options._replace(allow=Allowance(Fraction(100), is_percentage=True))
    return open_job(context.operation, options, context.operands, context.files, context.cache)


def merge_part_verdicts(parts: Sequence[str], verdicts: Sequence[Verdict], allow: Allowance | None) -> Verdict:
    """Return the verdict for the whole files, given one for each part.

    The counts of pixels and samples are the totals, and `allow` applies to those. The other fields come from one
    part: the first, preferring parts that fail, and then parts whose `max` is not 0.
    """
    pixels = sum(verdict.pixels or 0 for verdict in verdicts)
    differing = sum(verdict.differing or 0 for verdict in verdicts)
    if allow and not allow.admits(differing, pixels):
        verdicts = [verdict._replace(equal=False) if verdict.differing else verdict for verdict in verdicts]

    # False sorts before True.
    chosen = min(range(len(parts)), key=lambda index: (verdicts[index].equal, not verdicts[index].max))
    part, shown = parts[chosen], verdicts[chosen]
    failing = [name for name, verdict in zip(parts, verdicts, strict=True) if not verdict.equal]
    failing_note = f"the parts that differ: {', '.join(failing)}" if failing else None
    merged = shown._replace(
        part=part,
        worst=shown.worst._replace(part=part) if shown.worst else None,
        message=join_notes(failing_note, shown.message),
    )
    if any(verdict.pixels is None for verdict in verdicts):  # a part could not be compared, so there are no totals
        return merged
    counts: dict[str, Any] = {
        field: sum(getattr(verdict, field) or 0 for verdict in verdicts)
        for field in ("forgiven", "below_min_area", "left_out", "clipped")
        if getattr(shown, field) is not None
    }
    return merged._replace(pixels=pixels, differing=differing, **counts)


def find_layers(context: JobContext, recipe: Recipe[VerdictParams]) -> Layers:
    """Return the layers of the operand that is an EXR, or {} if there is no such operand or it has only one layer.

    A channel's layer is its name up to the last dot. Of the channels without a dot, R, G and B form one
    layer, and any other, such as Z, is a layer by itself.
    """
    headers = (info.header for info in context.inputs if info.role == "operand")
    exr_specs = (
        header.spec for header in headers if header.format == "exr" and header.spec.colour_count == recipe.colour_count
    )
    spec = next(exr_specs, None)
    if spec is None:
        return {}

    layers: Layers = {}
    for index, name in enumerate(spec.channel_names[: spec.colour_count]):
        layer = name.rpartition(".")[0]
        if not layer:
            layer = COLOUR_LAYER if name.upper() in ("R", "G", "B") else name
        layers.setdefault(layer, []).append(index)
    return layers if len(layers) > 1 else {}


def select_layers(
    context: JobContext, recipe: Recipe[VerdictParams], layers: Layers, names: Sequence[str]
) -> JobContext:
    """Return the job with only the channels of the named layers. Alpha goes with RGB, or else with the first layer."""
    colours = [channel for name in names for channel in layers[name]]
    layer_with_alpha = COLOUR_LAYER if COLOUR_LAYER in layers else next(iter(layers))
    includes_alpha = layer_with_alpha in names

    inputs, sources = list(context.inputs), list(context.sources)
    for index in recipe.indices_with_role("operand"):
        operand = recipe.operands[index]
        if operand.shape[-1] > 1:
            channels = tuple(colours) if operand.colour_count > 1 else (0,)
            if operand.has_alpha and includes_alpha:
                channels += (operand.colour_count,)  # alpha comes after the colours
            sources[index] = select(sources[index], {"c": channels}, context.options.layout_of(index))
            inputs[index] = InputInfo("operand", sources[index].header)

    def select_values(number: Constant) -> Constant:
        """Return the number with only the chosen channels' values, if it has a value for each channel."""
        if len(number.values) <= 1:
            return number
        has_alpha_value = includes_alpha and len(number.values) > recipe.colour_count
        channels = [*colours, recipe.colour_count] if has_alpha_value else colours
        return Constant(tuple(number.values[channel] for channel in channels))

    operands = [select_values(operand) if isinstance(operand, Constant) else operand for operand in context.operands]
    return context._replace(inputs=inputs, sources=sources, operands=operands)
