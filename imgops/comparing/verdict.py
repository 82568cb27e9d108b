"""`compare` without --op: whether B equals A, and the figures."""

from collections.abc import Sequence
from functools import partial
from math import inf, prod

import numpy as np

from imgops.comparing import positions
from imgops.comparing.differences import DifferenceProbe, Differences, Worst
from imgops.comparing.home import VERDICT
from imgops.comparing.layers import COLOUR_LAYER, Layers, layers_of, with_layers
from imgops.comparing.metrics import Metrics
from imgops.comparing.parts import over_parts, parts_of, with_part
from imgops.comparing.sides import Sides, sides_of
from imgops.engine.stream import Cuts, PassSettings, sweep
from imgops.errors import Disagreement, OperandError
from imgops.job.inputs import Inputs
from imgops.job.passes import measure, over_inputs
from imgops.operations.comparison import palette_advice
from imgops.operations.masks import TranslucencyProbe
from imgops.operations.peak import SquareSumProbe, no_peak
from imgops.resolve.geometry import as_picture
from imgops.spec.dtypes import FLOATS, full_scale
from imgops.spec.options import Options
from imgops.spec.recipe import Judgement, Recipe
from imgops.spec.values import Requirement
from imgops.spec.verdict import NEED_A_PEAK, Sample, Verdict
from imgops.steps.run import run

_NOT_FORGIVEN = "NaN, an infinity or a missing sample meets another value, which is never forgiven"


def check_pair(inputs: Inputs) -> Verdict | None:
    """--dry-run: the verdict, if the headers decide it."""
    try:
        for each in [with_part(inputs, part) for part in parts_of(inputs)] or [inputs]:
            each.recipe(home=VERDICT)
    except Disagreement as error:
        return Verdict(False, message=str(error), metrics=inputs.options.metrics)
    return None


def judge(inputs: Inputs, settings: PassSettings) -> Verdict:
    """Whether B equals A. Operands that disagree in size or meaning are different, and damage is an error."""
    try:
        if parts := parts_of(inputs):
            return over_parts(
                parts, [judge(with_part(inputs, part), settings) for part in parts], inputs.options["allow"]
            )
        recipe = inputs.recipe(home=VERDICT)
    except Disagreement as error:
        return Verdict(False, message=_why_not_alike(inputs, settings, str(error)), metrics=inputs.options.metrics)
    if not prod(recipe.shape):
        raise OperandError(f"{inputs.names[0]} has no samples, so there is nothing to compare")
    if layers := layers_of(inputs, recipe):
        return _judge_layers(inputs, recipe, layers, settings)
    return _judge_samples(inputs, recipe, settings)


def _asks_for_a_peak(operation: Judgement) -> bool:
    return not NEED_A_PEAK.isdisjoint(operation.metrics)


def _refuse_without_peak(inputs: Inputs) -> OperandError:
    return OperandError(f"{no_peak(inputs.names[0])}; give the peak of PSNR and SSIM with --peak")


def _judge_layers(inputs: Inputs, recipe: Recipe, layers: Layers, settings: PassSettings) -> Verdict:
    """Compare all channels at once, hold each layer to --require, and take PSNR and SSIM of those that have a peak."""
    operation: Judgement = recipe.operation
    inputs = inputs.for_several_passes(settings.threads)
    with_peak = list(layers)
    if operation.assumes_peak and recipe.operands[0].colours > 1:
        sums = measure(SquareSumProbe(per_channel=True), inputs, recipe, settings)
        with_peak = [name for name, channels in layers.items() if sums.has_peak_of_one(channels)]
    if not with_peak and _asks_for_a_peak(operation):
        raise _refuse_without_peak(inputs)

    def judged(names: Sequence[str], metrics: Sequence[str], require: Sequence[Requirement] = ()) -> Verdict:
        """Compare these layers. Metrics that need a peak are left out unless they all have one."""
        have_peak = set(names) <= set(with_peak)
        options = Options(
            inputs.options,
            metrics=tuple(name for name in metrics if have_peak or name not in NEED_A_PEAK),
            require=tuple(each for each in require if have_peak or each.metric not in NEED_A_PEAK),
        )
        chosen = inputs if len(names) == len(layers) else with_layers(inputs, recipe, layers, names)
        chosen = chosen._replace(options=options)
        return _judge_samples(chosen, chosen.recipe(home=VERDICT), settings)

    verdict = judged(list(layers), operation.metrics)._replace(metrics=operation.metrics)
    notes = []
    if without_peak := [name for name in layers if name not in with_peak]:
        verdict = verdict._replace(psnr=None, peak=None)
        if with_peak and (verdict.max or _asks_for_a_peak(operation)):
            rest = judged(with_peak, [name for name in operation.metrics if name in NEED_A_PEAK])
            verdict = verdict._replace(psnr=inf if rest.max == 0 else rest.psnr, ssim=rest.ssim, peak=rest.peak)
            notes.append(f"PSNR and SSIM skip {', '.join(without_peak)}, whose peak is not known")
    # A requirement that skipped the picture itself would pass an all-black render.
    skips_colours = COLOUR_LAYER in without_peak and any(each.metric in NEED_A_PEAK for each in operation.requirements)
    if skips_colours and verdict.max and judged([COLOUR_LAYER], ()).max:
        raise _refuse_without_peak(inputs)
    equal = verdict.equal or (not operation.limits_differing and verdict.max != inf)
    for name in layers if operation.requirements else ():
        applying = [each for each in operation.requirements if name in with_peak or each.metric not in NEED_A_PEAK]
        if applying and (unmet := _unmet(applying, judged([name], (), applying)._asdict())):
            equal = False
            notes.append(f"the layer {name} does not meet {', '.join(map(str, unmet))}")
    return verdict._replace(equal=equal, message="; ".join(filter(None, [verdict.message, *notes])) or None)


def _judge_samples(inputs: Inputs, recipe: Recipe, settings: PassSettings) -> Verdict:
    """Compare operands that agree in size and meaning."""
    name, operation = inputs.names[0], recipe.operation
    if "verify" in inputs.options or "ssim" in operation.metrics:
        inputs = inputs.for_several_passes(settings.threads)
    recipe, inputs = over_inputs(VERDICT.inspect(recipe, inputs.names), inputs, recipe, settings)
    sides = sides_of(recipe)
    metrics = Metrics(sides)
    tally = _differences(inputs, sides, metrics, settings)
    if not tally.pixels:
        raise OperandError(f"--ignore covers every pixel of {name}, so nothing would be compared")
    if _asks_for_a_peak(operation) and metrics.peak(tally) is None:
        raise _refuse_without_peak(inputs)
    figures = metrics.figures(tally, partial(measure, inputs=inputs, recipe=recipe, settings=settings))
    verdict = _verdict(tally, figures, sides, inputs)
    if verifier := inputs.verifier():
        verifier.verdict(verdict, recipe)
    return verdict


def _why_not_alike(inputs: Inputs, settings: PassSettings, cause: str) -> str:
    """The cause, once both files have been read through: damage outranks a difference."""
    forms = [each.header.form for each in inputs.given[:2]]
    other_heights = all(form.picture for form in forms) and forms[0].shape[1] != forms[-1].shape[1]
    may_align = other_heights and forms[0].shape[2] == forms[-1].shape[2]
    if may_align:
        inputs = inputs.for_several_passes(settings.threads)
    for given, source in zip(inputs.given, inputs.sources, strict=True):
        if given.role == "operand" and source.on_device is None:  # an array cannot be damaged
            operand = as_picture(given, inputs.options)
            for _ in sweep([source], [operand], operand.shape, lambda band: None, settings, Cuts()):
                pass
    if not may_align:
        return cause
    from imgops.comparing.pair import Pair
    from imgops.comparing.rows import describe_shift

    return "; ".join(filter(None, [cause, describe_shift(Pair(inputs))]))


def _differences(inputs: Inputs, sides: Sides, metrics: Metrics, settings: PassSettings) -> Differences:
    """The pass. It leaves out the rows that the files can show to be the same without decoding them."""
    recipe, probe, (a, *others) = sides.recipe, DifferenceProbe(sides, metrics.tallies), inputs.sources
    measures_all_rows = bool(metrics.tallies or sides.operation.metrics)
    only_differences = len(others) == 1 and sides.stored_alike and sides.absent is None and not measures_all_rows
    same = a.equal_rows(others[0]) if only_differences and a is not others[0] else []
    if not same:
        return measure(probe, inputs, recipe, settings)
    edges = [0, *(edge for rows in same for edge in rows), recipe.shape[-3]]
    probe.rows = [(top, bottom) for top, bottom in zip(edges[::2], edges[1::2], strict=True) if top < bottom]
    tally = measure(probe, inputs, recipe, settings) or Differences(0)
    if tally.largest and sides.keeps_alpha and not (tally.shows_alpha or a.known_opaque()):
        translucency = TranslucencyProbe(0, full_scale(recipe.operands[0].dtype), same)
        tally = tally._replace(shows_alpha=measure(translucency, inputs, recipe, settings).found)
    return tally._replace(pixels=prod(recipe.shape[:-1]))


def _unmet(requirements: Sequence[Requirement], figures: dict[str, float | None]) -> list[Requirement]:
    def is_met(metric: str, at_least: bool, limit: float) -> bool:
        value = inf if metric == "psnr" and figures["max"] == 0 else figures[metric]
        if value is None or figures["max"] == inf:  # a metric without a value meets nothing
            return False
        return value >= limit if at_least else value <= limit

    return [requirement for requirement in requirements if not is_met(*requirement)]


def _quantization_advice(recipe: Recipe) -> str | None:
    """An int8 tensor that meets one of floats is most likely quantized."""
    types = [None if each.quant else each.dtype for each in recipe.operands if each.role == "operand"]
    if not recipe.operation.counts_samples or "int8" not in types or not any(dtype in FLOATS for dtype in types):
        return None
    side = "ab"[types.index("int8")]
    return f"{side.upper()} is taken as plain integers; if it is quantized, give --quant-{side}"


def _verdict(tally: Differences, figures: dict[str, float | None], sides: Sides, inputs: Inputs) -> Verdict:
    operation: Judgement = sides.operation
    counted = tally.pixels * (sides.channels if operation.counts_samples else 1)
    unmet = _unmet(operation.requirements, figures)
    few_enough = operation.allow.admits(tally.differing, counted) if operation.allow else not tally.differing
    has_no_distance = tally.largest == inf  # NaN, an infinity or a missing sample meets something else
    equal = not unmet and not has_no_distance and (few_enough or not operation.limits_differing)
    only_hidden = 0 < tally.differing == tally.hidden and not operation.counts_samples
    headers = [each.header for each in inputs.given if each.role == "operand"]
    rows, columns = sides.recipe.shape[-3:-1]
    lacks_windows = "ssim" in operation.metrics and min(rows, columns) < 11
    notes = [
        f"does not meet {', '.join(map(str, unmet))}" if unmet else None,
        _NOT_FORGIVEN if has_no_distance and few_enough else None,
        "only the colour under fully transparent pixels differs" if only_hidden else None,
        None if equal or inputs.options["mixed"] == "raw" else palette_advice(headers, operation.number),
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
        worst=tally.worst and _sample(tally.worst, sides, inputs),
        message="; ".join(filter(None, notes)) or None,
        forgiven=tally.forgiven if operation.antialiasing else None,
        metrics=operation.metrics,
        unit="sample" if operation.counts_samples else "pixel",
    )
    return verdict._replace(**figures)  # type: ignore[arg-type]


def _sample(worst: Worst, sides: Sides, inputs: Inputs) -> Sample:
    recipe: Recipe = sides.recipe
    found = [None if x is None else x.reshape(-1)[worst.channel].item() for x in run(sides.values, worst.pixel)]
    stored = [None if missing else value for value, missing in zip(found[::3], found[1::3], strict=True)]
    reals = [*found[2::3], None]
    if number := sides.operation.number:
        value = number[worst.channel % len(number)]
        stored.append(int(value) if value % 1 == 0 else float(value))
    place = (*(part.start for part in worst.pixel.region), worst.channel)
    *page, y, x, channel = place
    compared_plane = int(np.ravel_multi_index(page, recipe.shape[:-3])), channel
    a, index, axes = inputs.sources[0], None, dict[str, int]()
    if recipe.form.picture:
        axes = positions.outer_indices(a, page)
    else:
        compared = [place[recipe.array_axes.index(axis)] for axis in range(len(recipe.array_shape))]
        index = positions.tensor_index(a, compared, inputs.options["layout"][0])
    names = a.header.form.channel_names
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
