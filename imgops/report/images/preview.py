"""Builds a failing pair's preview for the HTML report, within a budget of bytes.

A preview has sharp crops around the changes, and an overview of the whole canvas. The crops are made first, and may
take most of the budget. The overview gets the rest, and becomes a JPEG or is reduced until it fits. A `Patch` holds the
samples from which one crop is rendered and encoded.
"""

from collections.abc import Callable, Mapping, Sequence
from math import ceil, isqrt, sqrt
from typing import NamedTuple

from imgops.core.arrays import Array
from imgops.core.results import Verdict
from imgops.pipeline.context import JobContext
from imgops.report.images.canvas import Canvas, FoldedPlane
from imgops.report.images.embedding import (
    encode_jpeg,
    encode_palette_png,
    encode_png,
    encode_samples,
    estimate_png_bytes,
)
from imgops.report.images.highlight import RgbColour, build_palette, palette_indices, state_styles
from imgops.report.images.patches import Patch, RenderedPatch, read_overview_and_patches, render_patch
from imgops.report.images.scene import Scene
from imgops.report.images.view import NOT_FINITE_COLOUR, OperandView
from imgops.report.preview_data import Box, EncodedImage, EncodedSamples, PaneInfo, Preview, PreviewArea

_PANES = "a", "b"  # by the operand's index
_MOST_LISTED_PLANES = 24
_FEWEST_PIXELS = 64  # a crop or an overview this small is kept even if it exceeds the budget

_MOST_OVERVIEW_PIXELS = 4_200_000
_LONGEST_OVERVIEW_SIDE = 16000
_PIXELS_PER_BYTE = 8  # about what a screenshot compresses to

_CROPS_FRACTION = 0.65  # of the budget
_BYTES_PER_CROP = 1000  # a first guess, which limits how many changes get a crop
_MOST_CROP_PIXELS = 200_000
_READABLE_CROP_PIXELS = 3000  # there are fewer crops rather than smaller ones than this
_SHRINK_FACTOR = 0.85  # crops that do not fit shrink by a little more than their bytes suggest
_MOST_MARGIN = 48  # in pixels above and below a change
_MOST_PATCH_BYTES = 32 << 20  # of samples that are held in memory for the crops


class _Change(NamedTuple):
    """One changed area of the canvas."""

    box: Box
    point: tuple[int, int]  # the x and y of a changed pixel, which every crop of this change includes


def build_preview(context: JobContext, verdict: Verdict, budget: int) -> Preview:
    """Return a job's preview in at most about `budget` bytes. A file without a partner gets only its own image."""
    scene = Scene(context, verdict)
    canvas = scene.canvas
    changes = _list_changes(scene)

    # Decide what to keep, and read the canvas once.
    reduction = _first_reduction(canvas, budget)
    changes_to_crop = changes[: max(1, int(_CROPS_FRACTION * budget / _BYTES_PER_CROP))]
    pixel_bytes = sum(view.pixel_bytes for view in scene.views.values())
    most_patch_pixels = min(2 * budget, _MOST_PATCH_BYTES // pixel_bytes)
    pixels_per_crop = max(1, min(_MOST_CROP_PIXELS, most_patch_pixels // max(1, len(changes_to_crop))))
    boxes = [_choose_crop_box(change, pixels_per_crop, canvas.box) for change in changes_to_crop]
    # A small canvas is kept whole as one more patch, so that the overview can have its samples too.
    all_samples_may_fit = reduction == 1 and canvas.rows * canvas.columns <= min(most_patch_pixels, budget // 4)
    if all_samples_may_fit:
        boxes.append(canvas.box)
    whole, patches = read_overview_and_patches(scene, boxes, reduction)

    # Encode the crops, and then the overview in the bytes that are left.
    crops = _fit_crops(scene, changes_to_crop, patches[: len(changes_to_crop)], _CROPS_FRACTION * budget)
    bytes_left = budget - sum(crop.nbytes for crop in crops)
    overview, reduction = _fit_overview(scene, whole, reduction, bytes_left)
    if all_samples_may_fit:
        with_samples = overview._replace(samples=_encode_patch_samples(scene, patches[-1]))
        if with_samples.nbytes <= bytes_left:
            overview = with_samples

    top_to_bottom = sorted(range(len(changes)), key=lambda index: (changes[index].box.y, changes[index].box.x))
    other_planes, unsearched_pages = scene.find_other_planes()
    return Preview(
        overview=overview,
        reduction=reduction,
        crops=tuple(crops),
        changes=tuple(changes[index].box for index in top_to_bottom),
        crop_indices=tuple(index if index < len(crops) else None for index in top_to_bottom),
        panes={
            _PANES[index]: _describe_pane(view, index in whole.translucent_operands)
            for index, view in scene.views.items()
        },
        corner=scene.corner,
        row_runs=tuple(canvas.row_runs),
        legend=tuple(_build_legend(scene, whole, patches)),
        stretch=next(iter(scene.views.values())).stretch,  # all the views have the same
        plane_name=scene.plane_name(canvas.page, canvas.channel),
        other_planes=tuple(other_planes[:_MOST_LISTED_PLANES]),
        unlisted_planes=len(other_planes[_MOST_LISTED_PLANES:]),
        unsearched_pages=unsearched_pages,
    )


# The crops.


def _list_changes(scene: Scene) -> list[_Change]:
    """Return the scene's changes. The one with the worst sample comes first, so that it always gets a crop."""
    worst = scene.worst_point
    if not scene.changes.boxes:  # a metric may have failed although every sample is within the tolerance
        return [_Change(Box(*worst, 1, 1), worst)] if worst else []

    changes = []
    for box in scene.changes.boxes:
        point = worst if worst and _contains(box, *worst) else scene.changes.find_changed_point(box)
        changes.append(_Change(box, point))
    return sorted(changes, key=lambda change: change.point != worst)


def _contains(box: Box, x: int, y: int) -> bool:
    """Return whether the pixel lies in the box."""
    return box.x <= x < box.x + box.width and box.y <= y < box.y + box.height


def _choose_crop_box(change: _Change, most_pixels: int, within: Box) -> Box:
    """Return a change's box with a margin, inside `within`. If that is too large, return a part around its `point`."""
    box = change.box
    margin = min(_MOST_MARGIN, isqrt(most_pixels) // 3)
    # Text runs horizontally, so the margin is twice as wide to the left and right.
    left = max(within.x, box.x - 2 * margin)
    right = min(within.x + within.width, box.x + box.width + 2 * margin)
    top = max(within.y, box.y - margin)
    bottom = min(within.y + within.height, box.y + box.height + margin)

    # A box that must be cut down becomes twice as wide as it is high, or higher if the change is narrow.
    height = min(bottom - top, max(1, isqrt(most_pixels // 2), most_pixels // (right - left)))
    width = min(right - left, max(1, most_pixels // height))
    x, y = change.point
    return Box(_centred_start(x, width, left, right), _centred_start(y, height, top, bottom), width, height)


def _centred_start(centre: int, length: int, start: int, stop: int) -> int:
    """Return where a span of this length begins if it is centred on `centre`, and then moved within start to stop."""
    return max(start, min(centre - length // 2, stop - length))


def _fit_crops(scene: Scene, changes: Sequence[_Change], patches: Sequence[Patch], budget: float) -> list[PreviewArea]:
    """Return crops of the first changes that fit the budget, given a patch for each change.

    The crops shrink until they fit. Before they become too small to read, the last ones are dropped instead.
    """
    pixels = max((patch.states.size for patch in patches), default=0)
    while True:
        crops = [_encode_crop(scene, patch) for patch in patches]
        nbytes = sum(crop.nbytes for crop in crops)
        if nbytes <= budget or (len(crops) == 1 and pixels <= _FEWEST_PIXELS):
            return crops

        if len(crops) > 1 and pixels <= _READABLE_CROP_PIXELS:
            patches = patches[: max(1, int(len(crops) * budget / nbytes))]
        else:
            fewest_pixels = _READABLE_CROP_PIXELS if len(crops) > 1 else _FEWEST_PIXELS
            pixels = max(fewest_pixels, int(_SHRINK_FACTOR * pixels * budget / nbytes))
            patches = [
                patch.crop(_choose_crop_box(change, pixels, patch.box))
                for change, patch in zip(changes, patches, strict=False)
            ]


def _encode_crop(scene: Scene, patch: Patch) -> PreviewArea:
    """Return a patch as a PNG for each pane, and any exact values that the page must show under the pointer."""
    rendered = render_patch(scene, patch)
    images = _encode_operands(rendered.images, encode_png) | _encode_highlight(scene, rendered)
    return PreviewArea(patch.box, images, is_sharp=True, samples=_encode_patch_samples(scene, patch))


# The overview.


def _first_reduction(canvas: Canvas, budget: int) -> int:
    """Return the smallest factor by which the overview must be reduced to have a chance of fitting."""
    most_pixels = min(_MOST_OVERVIEW_PIXELS, _PIXELS_PER_BYTE * budget)
    for_area = sqrt(canvas.rows * canvas.columns / most_pixels)
    for_longest_side = max(canvas.rows, canvas.columns) / _LONGEST_OVERVIEW_SIDE
    return ceil(max(for_area, for_longest_side))


def _fit_overview(scene: Scene, whole: RenderedPatch, reduction: int, budget: float) -> tuple[PreviewArea, int]:
    """Return the best overview that fits the budget, and its reduction. `whole` is already reduced by `reduction`.

    It tries PNG, then JPEG, and then both again at half the size.
    """
    while True:
        highlight = _encode_highlight(scene, whole)
        is_tiny = whole.states.size <= _FEWEST_PIXELS
        png_may_fit = is_tiny or sum(map(estimate_png_bytes, whole.images.values())) < 2 * budget
        encoders = (encode_png, encode_jpeg) if png_may_fit else (encode_jpeg,)
        for encode in encoders:
            images = _encode_operands(whole.images, encode) | highlight
            is_sharp = encode is encode_png and reduction == 1
            overview = PreviewArea(scene.canvas.box, images, is_sharp, samples={})
            if overview.nbytes <= budget or is_tiny:
                return overview, reduction
        whole = whole.reduce(2)
        reduction *= 2


# The panes and the legend.


def _encode_operands(images: Mapping[int, Array], encode: Callable[[Array], EncodedImage]) -> dict[str, EncodedImage]:
    """Encode each operand's image, and return them by pane."""
    return {_PANES[index]: encode(image) for index, image in images.items()}


def _encode_highlight(scene: Scene, rendered: RenderedPatch) -> dict[str, EncodedImage]:
    """Return the "highlight" pane of an area, or no pane for a file without a partner."""
    if scene.is_unpaired:
        return {}
    indices = palette_indices(rendered.images, rendered.states)
    return {"highlight": encode_palette_png(indices, build_palette(scene.canvas.rows_are_aligned))}


def _encode_patch_samples(scene: Scene, patch: Patch) -> dict[str, EncodedSamples]:
    """Return a patch's samples by pane, for those operands whose images do not show the samples exactly."""
    by_pane = {}
    for index, view in scene.views.items():
        if samples := encode_samples(view, patch.samples[index]):
            by_pane[_PANES[index]] = samples
    return by_pane


def _describe_pane(view: OperandView, is_translucent: bool) -> PaneInfo:
    """Return what the page's script needs in order to show one operand's values under the pointer.

    `is_translucent` is about the whole canvas.
    """
    plane = view.plane
    spec = plane.header.spec
    names = spec.channel_names
    if not names:
        names = ("R", "G", "B") if spec.colour_count == 3 else ("",) * spec.colour_count
        if spec.has_alpha:
            names += ("A",)
    return PaneInfo(
        plane.columns,
        folded_length=plane.length if isinstance(plane, FoldedPlane) else None,
        channel_names=tuple(names[view.shown_channels]),
        pixels_are_samples=not (view.stretch or is_translucent),
    )


def _build_legend(scene: Scene, whole: RenderedPatch, patches: Sequence[Patch]) -> list[tuple[str, RgbColour]]:
    """Return the meaning and the value of each special colour that appears in the overview or in a patch."""
    legend = []
    if not scene.is_unpaired:
        all_states = [whole.states, *(patch.states for patch in patches)]
        for state, style in state_styles(scene.canvas.rows_are_aligned).items():
            if style.meaning and any((states == state).any() for states in all_states):
                legend.append((style.meaning, style.on_white))
    if whole.has_nonfinite:
        legend.append(("NaN, infinite or missing", NOT_FINITE_COLOUR))
    return legend
