"""`compare` without --op: whether B equals A, and the figures."""

from collections.abc import Sequence
from functools import partial
from math import inf, prod

import numpy as np

from imgops.comparison import positions
from imgops.comparison.differences import DifferenceProbe, Differences, Worst
from imgops.comparison.layers import COLOUR_LAYER, Layers, layers_of, with_layers
from imgops.comparison.metrics import Metrics
from imgops.comparison.operands import Sides, sides_of
from imgops.comparison.parts import over_parts, parts_of, with_part
from imgops.core.dtypes import FLOAT_TYPES, full_scale
from imgops.core.option_values import Requirement
from imgops.core.recipe import Recipe, VerdictParams
from imgops.core.results import NEED_A_PEAK, Metric, Sample, Verdict
from imgops.engine.bands import BandLayout, PassSettings, map_bands
from imgops.errors import Disagreement, OperandError
from imgops.kernels.evaluate import evaluate
from imgops.ops.mask import palette_advice
from imgops.ops.peak import SquareSumProbe, no_peak
from imgops.ops.weights import TranslucencyProbe
from imgops.pipeline.context import JobContext
from imgops.pipeline.measure import measure, over_inputs
from imgops.pipeline.plan.broadcasting import as_picture

_NOT_FORGIVEN = "NaN, an infinity or a missing sample meets another value, which is never forgiven"


def check_pair(context: JobContext) -> Verdict | None:
    """--dry-run: the verdict, if the headers decide it."""
    try:
        for each in [with_part(context, part) for part in parts_of(context)] or [context]:
            each.plan()
    except Disagreement as error:
        return Verdict(False, message=str(error), metrics=context.options.all_metrics)
    return None


def judge(context: JobContext, settings: PassSettings) -> Verdict:
    """Whether B equals A. Operands that disagree in size or meaning are different, and damage is an error."""
    try:
        if parts := parts_of(context):
            return over_parts(
                parts, [judge(with_part(context, part), settings) for part in parts], context.options.allow
            )
        recipe = context.plan()
    except Disagreement as error:
        return Verdict(
            False, message=_why_not_alike(context, settings, str(error)), metrics=context.options.all_metrics
        )
    if not prod(recipe.shape):
        raise OperandError(f"{context.names[0]} has no samples, so there is nothing to compare")
    if layers := layers_of(context, recipe):
        return _judge_layers(context, recipe, layers, settings)
    return _judge_samples(context, recipe, settings)


def _asks_for_a_peak(params: VerdictParams) -> bool:
    return not NEED_A_PEAK.isdisjoint(params.metrics)


def _refuse_without_peak(context: JobContext) -> OperandError:
    return OperandError(f"{no_peak(context.names[0])}; give the peak of PSNR and SSIM with --peak")


def _judge_layers(
    context: JobContext, recipe: Recipe[VerdictParams], layers: Layers, settings: PassSettings
) -> Verdict:
    """Compare all channels at once, hold each layer to --require, and take PSNR and SSIM of those that have a peak."""
    params = recipe.params
    context = context.for_several_passes(settings.threads)
    with_peak = list(layers)
    if params.assumes_peak and recipe.operands[0].colours > 1:
        sums = measure(SquareSumProbe(per_channel=True), context, recipe, settings)
        with_peak = [name for name, channels in layers.items() if sums.has_peak_of_one(channels)]
    if not with_peak and _asks_for_a_peak(params):
        raise _refuse_without_peak(context)

    def judged(names: Sequence[str], metrics: Sequence[Metric], require: Sequence[Requirement] = ()) -> Verdict:
        """Compare these layers. Metrics that need a peak are left out unless they all have one."""
        have_peak = set(names) <= set(with_peak)
        options = context.options._replace(
            metrics=tuple(name for name in metrics if have_peak or name not in NEED_A_PEAK),
            require=tuple(each for each in require if have_peak or each.metric not in NEED_A_PEAK),
        )
        chosen = context if len(names) == len(layers) else with_layers(context, recipe, layers, names)
        chosen = chosen._replace(options=options)
        return _judge_samples(chosen, chosen.plan(), settings)

    verdict = judged(list(layers), params.metrics)._replace(metrics=params.metrics)
    notes = []
    if without_peak := [name for name in layers if name not in with_peak]:
        verdict = verdict._replace(psnr=None, peak=None)
        if with_peak and (verdict.max or _asks_for_a_peak(params)):
            rest = judged(with_peak, [name for name in params.metrics if name in NEED_A_PEAK])
            verdict = verdict._replace(psnr=inf if rest.max == 0 else rest.psnr, ssim=rest.ssim, peak=rest.peak)
            notes.append(f"PSNR and SSIM skip {', '.join(without_peak)}, whose peak is not known")
    # A requirement that skipped the picture itself would pass an all-black render.
    skips_colours = COLOUR_LAYER in without_peak and any(each.metric in NEED_A_PEAK for each in params.requirements)
    if skips_colours and verdict.max and judged([COLOUR_LAYER], ()).max:
        raise _refuse_without_peak(context)
    equal = verdict.equal or (not params.limits_differing and verdict.max != inf)
    for name in layers if params.requirements else ():
        applying = [each for each in params.requirements if name in with_peak or each.metric not in NEED_A_PEAK]
        if applying and (unmet := _unmet(applying, judged([name], (), applying)._asdict())):
            equal = False
            notes.append(f"the layer {name} does not meet {', '.join(map(str, unmet))}")
    return verdict._replace(equal=equal, message="; ".join(filter(None, [verdict.message, *notes])) or None)


def _judge_samples(context: JobContext, recipe: Recipe[VerdictParams], settings: PassSettings) -> Verdict:
    """Compare operands that agree in size and meaning."""
    name, params = context.names[0], recipe.params
    if context.options.verify or "ssim" in params.metrics:
        context = context.for_several_passes(settings.threads)
    recipe, context = over_inputs(context.operation.inspect_samples(recipe, context.names), context, recipe, settings)
    sides = sides_of(recipe)
    metrics = Metrics(sides)
    tally = _differences(context, sides, metrics, settings)
    if not tally.pixels:
        raise OperandError(f"--ignore covers every pixel of {name}, so nothing would be compared")
    if _asks_for_a_peak(params) and metrics.peak(tally) is None:
        raise _refuse_without_peak(context)
    figures = metrics.figures(tally, partial(measure, context=context, recipe=recipe, settings=settings))
    verdict = _verdict(tally, figures, sides, context)
    if verifier := context.verifier():
        verifier.verdict(verdict, recipe)
    return verdict


def _why_not_alike(context: JobContext, settings: PassSettings, cause: str) -> str:
    """The cause, once both files have been read through: damage outranks a difference."""
    specs = [each.header.spec for each in context.inputs[:2]]
    other_heights = all(spec.is_image for spec in specs) and specs[0].shape[1] != specs[-1].shape[1]
    may_align = other_heights and specs[0].shape[2] == specs[-1].shape[2]
    if may_align:
        context = context.for_several_passes(settings.threads)
    for given, source in zip(context.inputs, context.sources, strict=True):
        if given.role == "operand" and source.device_array is None:  # an array cannot be damaged
            operand = as_picture(given, context.options)
            for _ in map_bands([source], [operand], operand.shape, lambda band: None, settings, BandLayout()):
                pass
    if not may_align:
        return cause
    from imgops.comparison.pair import Pair
    from imgops.comparison.rows import describe_shift

    return "; ".join(filter(None, [cause, describe_shift(Pair(context))]))


def _differences(context: JobContext, sides: Sides, metrics: Metrics, settings: PassSettings) -> Differences:
    """The pass. It leaves out the rows that the files can show to be the same without decoding them."""
    recipe, probe, (a, *others) = sides.recipe, DifferenceProbe(sides, metrics.tallies), context.sources
    measures_all_rows = bool(metrics.tallies or sides.params.metrics)
    only_differences = len(others) == 1 and sides.stored_alike and sides.absent is None and not measures_all_rows
    same = a.equal_rows(others[0]) if only_differences and a is not others[0] else []
    if not same:
        return measure(probe, context, recipe, settings)
    edges = [0, *(edge for rows in same for edge in rows), recipe.shape[-3]]
    probe.rows = [(top, bottom) for top, bottom in zip(edges[::2], edges[1::2], strict=True) if top < bottom]
    tally = measure(probe, context, recipe, settings) or Differences(0)
    if tally.largest and sides.keeps_alpha and not (tally.shows_alpha or a.known_opaque()):
        translucency = TranslucencyProbe(0, full_scale(recipe.operands[0].dtype), same)
        tally = tally._replace(shows_alpha=measure(translucency, context, recipe, settings).found)
    return tally._replace(pixels=prod(recipe.shape[:-1]))


def _unmet(requirements: Sequence[Requirement], figures: dict[str, float | None]) -> list[Requirement]:
    def is_met(metric: str, at_least: bool, limit: float) -> bool:
        value = inf if metric == "psnr" and figures["max"] == 0 else figures[metric]
        if value is None or figures["max"] == inf:  # a metric without a value meets nothing
            return False
        return value >= limit if at_least else value <= limit

    return [requirement for requirement in requirements if not is_met(*requirement)]


def _quantization_advice(recipe: Recipe[VerdictParams]) -> str | None:
    """An int8 tensor that meets one of floats is most likely quantized."""
    types = [None if each.quant else each.dtype for each in recipe.operands if each.role == "operand"]
    if not recipe.params.counts_samples or "int8" not in types or not any(dtype in FLOAT_TYPES for dtype in types):
        return None
    side = "ab"[types.index("int8")]
    return f"{side.upper()} is taken as plain integers; if it is quantized, give --quant-{side}"


def _verdict(tally: Differences, figures: dict[str, float | None], sides: Sides, context: JobContext) -> Verdict:
    params = sides.params
    counted = tally.pixels * (sides.channels if params.counts_samples else 1)
    unmet = _unmet(params.requirements, figures)
    few_enough = params.allow.admits(tally.differing, counted) if params.allow else not tally.differing
    has_no_distance = tally.largest == inf  # NaN, an infinity or a missing sample meets something else
    equal = not unmet and not has_no_distance and (few_enough or not params.limits_differing)
    only_hidden = 0 < tally.differing == tally.hidden and not params.counts_samples
    headers = [each.header for each in context.inputs if each.role == "operand"]
    rows, columns = sides.recipe.shape[-3:-1]
    lacks_windows = "ssim" in params.metrics and min(rows, columns) < 11
    notes = [
        f"does not meet {', '.join(map(str, unmet))}" if unmet else None,
        _NOT_FORGIVEN if has_no_distance and few_enough else None,
        "only the colour under fully transparent pixels differs" if only_hidden else None,
        None if equal or context.options.mixed == "raw" else palette_advice(headers, params.number),
        None if equal else _quantization_advice(sides.recipe),
        f"SSIM needs 11×11 samples in a plane, and these are {columns}×{rows}" if lacks_windows else None,
    ]
    bbox = None
    if tally.box:
        left, top, right, bottom = tally.box
        bbox = left, top, right - left, bottom - top
    verdict = Verdict(
        equal,
        counted,
        tally.differing,
        bbox=bbox,
        worst=tally.worst and _sample(tally.worst, sides, context),
        message="; ".join(filter(None, notes)) or None,
        forgiven=tally.forgiven if params.antialiasing else None,
        metrics=params.metrics,
        unit="sample" if params.counts_samples else "pixel",
    )
    return verdict._replace(**figures)  # type: ignore[arg-type]


def _sample(worst: Worst, sides: Sides, context: JobContext) -> Sample:
    recipe: Recipe[VerdictParams] = sides.recipe
    found = [None if x is None else x.reshape(-1)[worst.channel].item() for x in evaluate(sides.values, worst.pixel)]
    stored = [None if missing else value for value, missing in zip(found[::3], found[1::3], strict=True)]
    reals = [*found[2::3], None]
    if number := sides.params.number:
        value = number[worst.channel % len(number)]
        stored.append(int(value) if value % 1 == 0 else float(value))
    place = (*(part.start for part in worst.pixel.region), worst.channel)
    *page, y, x, channel = place
    compared_plane = int(np.ravel_multi_index(page, recipe.shape[:-3])), channel
    a, index, axes = context.sources[0], None, dict[str, int]()
    if recipe.spec.is_image:
        axes = positions.outer_indices(a, page)
    else:
        compared = [place[recipe.array_axes.index(axis)] for axis in range(len(recipe.array_shape))]
        index = positions.tensor_index(a, compared, context.options.layout[0])
    names = a.header.spec.channel_names
    return Sample(
        x,
        y,
        positions.channel_index(a, channel),
        tuple(axes.values() or page),
        a=stored[0],
        b=stored[1],
        tensor_index=index,
        real_a=reals[0],
        real_b=reals[1],
        axes=() if "page" in axes else tuple(axes),
        channel_name=names[channel] or None if channel < len(names) else None,
        compared_plane=compared_plane,
    )
