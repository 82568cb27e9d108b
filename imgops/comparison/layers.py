"""EXR files of several layers. A depth of 10,000 would swamp colours below 1, so each layer is measured by itself."""

from collections.abc import Sequence

from imgops.core.inputs import Constant, InputInfo
from imgops.core.recipe import Recipe, VerdictParams
from imgops.pipeline.context import JobContext
from imgops.pipeline.selection import select

Layers = dict[str, list[int]]  # each layer's name, and its colour channels

COLOUR_LAYER = "RGB"


def layers_of(context: JobContext, recipe: Recipe[VerdictParams]) -> Layers:
    """Return the layers of the operand that is an EXR, if it has several. An unlayered channel such as Z is one."""
    headers = (each.header for each in context.inputs if each.role == "operand")
    exr = next((each.spec for each in headers if each.format == "exr" and each.spec.colours == recipe.colours), None)
    layers: Layers = {}
    for index, name in enumerate(exr.channel_names[: exr.colours] if exr else ()):
        unlayered = COLOUR_LAYER if name.upper() in ("R", "G", "B") else name
        layers.setdefault(name.rpartition(".")[0] or unlayered, []).append(index)
    return layers if len(layers) > 1 else {}


def with_layers(context: JobContext, recipe: Recipe[VerdictParams], layers: Layers, names: Sequence[str]) -> JobContext:
    """Return the inputs with only these layers. Alpha goes with R, G and B, or else with the first layer."""
    colours = [channel for name in names for channel in layers[name]]
    with_alpha = (COLOUR_LAYER if COLOUR_LAYER in layers else next(iter(layers))) in names
    given, sources = list(context.inputs), list(context.sources)
    for index in recipe.with_role("operand"):
        operand, layout = recipe.operands[index], context.options.layout_of(index)
        own_colours = colours if operand.colours > 1 else [0]
        alpha = [operand.colours] if operand.alpha and with_alpha else []
        if operand.shape[-1] > 1:
            sources[index] = select(sources[index], {"c": (*own_colours, *alpha)}, layout)
            given[index] = InputInfo("operand", sources[index].header)

    def of_these_channels(number: Constant) -> Constant:
        has_alpha_value = with_alpha and len(number.values) > recipe.colours
        channels = [*colours, recipe.colours] if has_alpha_value else colours
        return Constant(tuple(number.values[channel] for channel in channels)) if len(number.values) > 1 else number

    operands = [of_these_channels(each) if isinstance(each, Constant) else each for each in context.operands]
    return context._replace(inputs=given, sources=sources, operands=operands)
