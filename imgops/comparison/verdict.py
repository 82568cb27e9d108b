"""Compares two operands and returns the verdict: whether B equals A, and the metrics. This is `compare` without --op.

`compare_operands` is the entry point. It splits files of several parts or layers (see `parts.py`), and
`_compare_samples` does the work: one pass that measures the differences, then the metrics, then the decision.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from math import inf, prod

from imgops.comparison.differences import DifferenceMeasurement, Differences
from imgops.comparison.formulas import OperandFormulas, formulas_for
from imgops.comparison.metrics import MetricCalculator
from imgops.comparison.parts import (
    COLOUR_LAYER,
    Layers,
    find_layers,
    find_parts,
    join_notes,
    merge_part_verdicts,
    open_part,
    select_layers,
)
from imgops.comparison.positions import add_preparation, build_worst_sample, number_region_pages_as_in_file
from imgops.core.dtypes import full_scale
from imgops.core.option_types import Requirement
from imgops.core.params import VerdictParams
from imgops.core.recipe import Recipe
from imgops.core.results import NEED_A_PEAK, Metric, Verdict
from imgops.engine.bands import BandLayout, PassSettings, map_bands
from imgops.errors import Disagreement, OperandError
from imgops.ops.compare import palette_advice
from imgops.ops.statistics import SquareSumMeasurement, unknown_peak_message
from imgops.ops.weights import TranslucencyMeasurement
from imgops.pipeline.compute import run_job_passes, run_measurement
from imgops.pipeline.context import JobContext
from imgops.pipeline.plan.broadcasting import align_alone
from imgops.pipeline.plan.units import quantization_advice

_NOT_FORGIVEN = "NaN, an infinity or a missing sample is compared with another value, which is never forgiven"
_SSIM_WINDOW = 11  # the width and height of a window in `ssim.py`

_MetricValues = Mapping[str, float | None]  # by the metric's name


def compare_operands(context: JobContext, settings: PassSettings) -> Verdict:
    """Compare an open job's operands and return the verdict.

    Operands that disagree in size or meaning get the verdict "different". A damaged file raises an error.
    """
    try:
        if parts := find_parts(context):
            verdicts = [compare_operands(open_part(context, part), settings) for part in parts]
            return merge_part_verdicts(parts, verdicts, context.options.allow)
        recipe = context.plan()
    except Disagreement as error:
        message = _explain_disagreement(context, settings, str(error))
        return Verdict(equal=False, message=message, metrics=context.options.all_metrics)

    if not prod(recipe.shape):
        raise OperandError(f"{context.names[0]} has no samples, so there is nothing to compare")
    if layers := find_layers(context, recipe):
        verdict = _LayerComparison(context, recipe, layers, settings).compare()
    else:
        verdict = _compare_samples(context, recipe, settings)
    return add_preparation(verdict, context.preparation) if context.preparation else verdict


def verdict_from_headers(context: JobContext) -> Verdict | None:
    """Return the verdict "different" if the headers already disagree, or else None. This is all that --dry-run does."""
    try:
        part_contexts = [open_part(context, part) for part in find_parts(context)]
        for part_context in part_contexts or [context]:
            part_context.plan()
    except Disagreement as error:
        return Verdict(equal=False, message=str(error), metrics=context.options.all_metrics)
    return None


def _explain_disagreement(context: JobContext, settings: PassSettings, cause: str) -> str | None:
    """Return the message for operands whose headers disagree: the cause, and any rows that B inserted or removed.

    Both files are read through first, because a damaged file must raise an error and not merely be different.
    """
    specs = [info.header.spec for info in context.inputs[:2]]
    a, b = specs[0], specs[-1]
    # An image's shape is pages, rows, columns and channels.
    only_heights_differ = a.is_image and b.is_image and a.shape[1] != b.shape[1] and a.shape[2] == b.shape[2]
    if only_heights_differ:  # aligning the rows reads both images again
        context = context.cache_sources(settings.threads)
    _decode_operands(context, settings)
    if not only_heights_differ:
        return cause

    from imgops.comparison.planes import PlanePair
    from imgops.comparison.row_alignment import describe_row_changes

    return join_notes(cause, describe_row_changes(PlanePair(context)))


def _decode_operands(context: JobContext, settings: PassSettings) -> None:
    """Read all of each operand and discard the samples, so that a damaged file raises its error."""
    for info, source in zip(context.inputs, context.sources, strict=True):
        if info.role == "operand" and source.device_array is None:  # an array cannot be damaged
            operand = align_alone(info, context.options)
            for _ in map_bands([source], [operand], operand.shape, lambda band: None, settings, BandLayout()):
                pass


def _compare_samples(context: JobContext, recipe: Recipe[VerdictParams], settings: PassSettings) -> Verdict:
    """Return the verdict for operands that agree in size and meaning. Under --verify, have it checked too."""
    name_of_a = context.names[0]
    params = recipe.params
    reads_again = context.options.verify or "ssim" in params.metrics or params.lists_regions
    if reads_again:
        context = context.cache_sources(settings.threads)
    recipe, context = run_job_passes(
        context.operation.inspect_samples(recipe, context.names), context, recipe, settings
    )

    formulas = formulas_for(recipe)
    calculator = MetricCalculator(formulas)
    differences = _measure_differences(context, formulas, calculator, settings)
    if not differences.pixels:
        raise OperandError(f"--ignore covers every pixel of {name_of_a}, so nothing would be compared; ignore less")
    if _needs_peak(params) and calculator.find_peak(differences) is None:
        raise _unknown_peak_error(context)

    run_pass = partial(run_measurement, context=context, recipe=recipe, settings=settings)
    metric_values = calculator.compute_all(differences, run_pass)
    if params.lists_regions:
        verdict = _build_verdict_with_regions(differences, metric_values, formulas, context, settings)
    else:
        verdict = _build_verdict(differences, metric_values, formulas, context)
    if verifier := context.make_verifier():
        verifier.check_verdict(verdict, recipe)
    return number_region_pages_as_in_file(verdict, recipe, context.sources[0]) if verdict.regions else verdict


def _measure_differences(
    context: JobContext, formulas: OperandFormulas, calculator: MetricCalculator, settings: PassSettings
) -> Differences:
    """Make the verdict's main pass. It skips any rows that are known to be equal without decoding them."""
    recipe = formulas.recipe
    measurement = DifferenceMeasurement(formulas, calculator.block_functions)
    equal_rows = _find_skippable_rows(context, formulas, calculator)
    if not equal_rows:
        return run_measurement(measurement, context, recipe, settings)

    # Measure the rows before, between and after the equal ranges.
    tops = [0, *(bottom for _, bottom in equal_rows)]
    bottoms = [*(top for top, _ in equal_rows), recipe.shape[-3]]
    measurement.rows = [(top, bottom) for top, bottom in zip(tops, bottoms, strict=True) if top < bottom]
    differences = run_measurement(measurement, context, recipe, settings) or Differences(pixels=0)

    # Alpha counts in the means if any pixel is translucent, and the only such pixels may be in the skipped rows.
    a = context.sources[0]
    if differences.largest and formulas.keeps_alpha and not (differences.is_translucent or a.is_known_opaque()):
        translucency = TranslucencyMeasurement(index=0, opaque=full_scale(recipe.operands[0].dtype), rows=equal_rows)
        differences = differences._replace(
            is_translucent=run_measurement(translucency, context, recipe, settings).found
        )
    return differences._replace(pixels=prod(recipe.shape[:-1]))


def _find_skippable_rows(
    context: JobContext, formulas: OperandFormulas, calculator: MetricCalculator
) -> list[tuple[int, int]]:
    """Return the ranges of rows that are known to be equal, or [] if the verdict needs every row anyway."""
    if len(context.sources) != 2 or calculator.block_functions or formulas.params.metrics:
        return []
    a, b = context.sources
    if a is b or not formulas.are_stored_alike or formulas.excluded is not None:
        return []
    return a.equal_rows(b)


def _build_verdict(
    differences: Differences, metric_values: _MetricValues, formulas: OperandFormulas, context: JobContext
) -> Verdict:
    """Decide whether the operands count as equal, and return that with the counts, the metrics and any notes."""
    params = formulas.params
    counted = differences.pixels * formulas.channels if params.counts_samples else differences.pixels

    unmet = _unmet_requirements(params.requirements, metric_values)
    few_enough = params.allow.admits(differences.differing, counted) if params.allow else not differences.differing
    is_infinitely_far = differences.largest == inf  # NaN, an infinity or nodata is compared with something else
    equal = not unmet and not is_infinitely_far and (few_enough or not params.checks_differing_count)

    notes: list[str | None] = []
    if unmet:
        notes.append(f"does not meet {', '.join(map(str, unmet))}")
    if is_infinitely_far and few_enough:
        notes.append(_NOT_FORGIVEN)
    if 0 < differences.differing == differences.hidden and not params.counts_samples:
        notes.append("only the colour under fully transparent pixels differs")
    if not equal and context.options.mixed != "raw":
        headers = [info.header for info in context.inputs if info.role == "operand"]
        notes.append(palette_advice(headers, params.number))
    if not equal:
        notes.append(_advise_on_quantization(context))
    rows, columns = formulas.recipe.shape[-3:-1]
    if "ssim" in params.metrics and min(rows, columns) < _SSIM_WINDOW:
        notes.append(f"SSIM needs 11×11 samples in a plane, and these are {columns}×{rows}")

    bbox = None
    if differences.box:
        left, top, right, bottom = differences.box
        bbox = left, top, right - left, bottom - top
    verdict = Verdict(
        equal,
        counted,
        differences.differing,
        bbox=bbox,
        worst=build_worst_sample(differences.worst, formulas, context) if differences.worst else None,
        message=join_notes(*notes),
        forgiven=differences.forgiven if params.antialiasing else None,
        metrics=params.metrics,
        unit="sample" if params.counts_samples else "pixel",
    )
    return verdict._replace(**metric_values)  # type: ignore[arg-type]


def _build_verdict_with_regions(
    differences: Differences,
    metric_values: _MetricValues,
    formulas: OperandFormulas,
    context: JobContext,
    settings: PassSettings,
) -> Verdict:
    """Make the pass for the regions, and return the verdict with them. Those below --min-area leave its counts."""
    from imgops.comparison.regions import Regions, find_regions

    regions = find_regions(context, formulas, settings) if differences.differing else Regions()
    below_min_area = None
    if context.options.min_area:
        below_min_area = differences.differing - regions.pixels
        all_are_hidden = differences.hidden == differences.differing
        hidden = regions.pixels if all_are_hidden else 0
        differences = differences._replace(differing=regions.pixels, box=regions.box, hidden=hidden)
    verdict = _build_verdict(differences, metric_values, formulas, context)
    return verdict._replace(regions=regions.largest, region_count=regions.total, below_min_area=below_min_area)


def _unmet_requirements(requirements: Sequence[Requirement], metric_values: _MetricValues) -> list[Requirement]:
    """Return the --require conditions that fail. A metric without a value fails, and all do if `max` is infinite."""
    largest = metric_values["max"]

    def is_met(metric: str, at_least: bool, limit: float) -> bool:
        value = inf if metric == "psnr" and largest == 0 else metric_values[metric]
        if value is None or largest == inf:
            return False
        return value >= limit if at_least else value <= limit

    return [requirement for requirement in requirements if not is_met(*requirement)]


def _advise_on_quantization(context: JobContext) -> str | None:
    """Return a hint at --quant-a or --quant-b if a tensor of plain integers is compared with floats."""
    headers = [info.header for info in context.inputs if info.role == "operand"]
    if len(headers) < 2 or context.options.is_quantized:
        return None
    advice = quantization_advice(*headers)
    return f"{advice} in place of --mixed" if advice and context.options.mixed else advice


def _needs_peak(params: VerdictParams) -> bool:
    """Return whether PSNR or SSIM was asked for or required."""
    return not NEED_A_PEAK.isdisjoint(params.metrics)


def _unknown_peak_error(context: JobContext) -> OperandError:
    """Return the error for when PSNR or SSIM is needed, but A's peak is not known."""
    return OperandError(
        f"{unknown_peak_message(context.names[0])}; give the value of white for PSNR and SSIM with --peak"
    )


class _LayerComparison:
    """Compares EXR files of several layers.

    The counts and most metrics are of all channels together. PSNR and SSIM are of the layers whose peak is known,
    and each layer must satisfy --require by itself.
    """

    def __init__(
        self, context: JobContext, recipe: Recipe[VerdictParams], layers: Layers, settings: PassSettings
    ) -> None:
        self._context = context.cache_sources(settings.threads)
        self._recipe = recipe
        self._params = recipe.params
        self._layers = layers
        self._settings = settings
        # The layers' names, divided by whether their peak is known.
        self._with_peak = self._find_layers_with_peak()
        self._without_peak = [name for name in layers if name not in self._with_peak]

    def compare(self) -> Verdict:
        """Return the verdict. Raise an OperandError if PSNR or SSIM is needed of layers whose peak is not known."""
        params = self._params
        if not self._with_peak and _needs_peak(params):
            raise _unknown_peak_error(self._context)

        verdict = self._compare_layers(list(self._layers), params.metrics)._replace(metrics=params.metrics)
        if self._without_peak:
            verdict = self._limit_peak_metrics(verdict)

        # A requirement on PSNR or SSIM that skipped the colours themselves would pass an all-black render.
        requires_peak = any(requirement.metric in NEED_A_PEAK for requirement in params.requirements)
        skips_colours = requires_peak and COLOUR_LAYER in self._without_peak
        if skips_colours and verdict.max and self._compare_layers([COLOUR_LAYER], metrics=()).max:
            raise _unknown_peak_error(self._context)

        failures = self._check_requirements()
        passes_as_a_whole = verdict.equal or (not params.checks_differing_count and verdict.max != inf)
        return verdict._replace(
            equal=passes_as_a_whole and not failures, message=join_notes(verdict.message, *failures)
        )

    def _find_layers_with_peak(self) -> list[str]:
        """Return the layers whose peak is known. If it is assumed to be 1, a pass checks each layer's values."""
        if not (self._params.assumes_peak_of_one and self._recipe.operands[0].colour_count > 1):
            return list(self._layers)
        sums = run_measurement(SquareSumMeasurement(per_channel=True), self._context, self._recipe, self._settings)
        return [name for name, channels in self._layers.items() if sums.has_peak_of_one(channels)]

    def _compare_layers(
        self, names: Sequence[str], metrics: Sequence[Metric], requirements: Sequence[Requirement] = ()
    ) -> Verdict:
        """Return the verdict for these layers together. PSNR and SSIM are left out unless they all have a peak."""
        all_have_peak = set(names) <= set(self._with_peak)
        options = self._context.options._replace(
            metrics=tuple(metric for metric in metrics if all_have_peak or metric not in NEED_A_PEAK),
            require=tuple(requirements),
        )
        context = self._context
        if len(names) != len(self._layers):
            context = select_layers(context, self._recipe, self._layers, names)
        context = context._replace(options=options)
        return _compare_samples(context, context.plan(), self._settings)

    def _limit_peak_metrics(self, verdict: Verdict) -> Verdict:
        """Return the verdict with the PSNR and SSIM of only the layers that have a peak, and a note that says so."""
        is_worth_computing = verdict.max or _needs_peak(self._params)  # A and B are not the same, or it was asked for
        if not (self._with_peak and is_worth_computing):
            return verdict._replace(psnr=None, peak=None)
        peak_metrics = [metric for metric in self._params.metrics if metric in NEED_A_PEAK]
        limited = self._compare_layers(self._with_peak, peak_metrics)
        note = f"PSNR and SSIM skip {', '.join(self._without_peak)}, whose peak is not known"
        return verdict._replace(
            psnr=inf if limited.max == 0 else limited.psnr,
            ssim=limited.ssim,
            peak=limited.peak,
            message=join_notes(verdict.message, note),
        )

    def _check_requirements(self) -> list[str]:
        """Return a note for each layer that fails --require. A layer without a peak is exempt from PSNR and SSIM."""
        failures = []
        for name in self._layers:
            requirements = [
                requirement
                for requirement in self._params.requirements
                if name in self._with_peak or requirement.metric not in NEED_A_PEAK
            ]
            if not requirements:
                continue
            verdict = self._compare_layers([name], metrics=(), requirements=requirements)
            if unmet := _unmet_requirements(requirements, verdict._asdict()):
                failures.append(f"the layer {name} does not meet {', '.join(map(str, unmet))}")
        return failures
