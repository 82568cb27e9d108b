"""A failing pair's pictures for the report: an overview and sharp crops of its changes, in so many bytes."""

from collections.abc import Sequence
from math import ceil, sqrt

from imgops.core.results import Verdict
from imgops.pipeline.context import JobContext
from imgops.report.images import embedding
from imgops.report.images import highlight as paint
from imgops.report.images.folding import FoldedPlane
from imgops.report.images.patches import Painted, Patch, gather, painted
from imgops.report.images.scene import Scene
from imgops.report.images.view import NOT_FINITE, View
from imgops.report.images.windows import Change, changes_of, window
from imgops.report.preview_data import Area, Picture, Preview, Side, Values

_PANES = "a", "b"
_MOST_OVERVIEW_PIXELS, _LONGEST_SIDE = 4_200_000, 16000
_PIXELS_A_BYTE = 8  # what a screenshot compresses to
_CROPS_SHARE = 0.65  # of the room; the overview has the rest
_BYTES_A_CROP = 1000
_MOST_CROP_PIXELS, _READABLE_PIXELS, _LEAST_PIXELS = 200_000, 3000, 64
_MOST_PATCH_BYTES = 32 << 20
_MOST_LISTED_PLANES = 24


def _highlight(scene: Scene, area: Painted) -> dict[str, Picture]:
    if scene.lone:
        return {}
    indices = paint.highlight(area.pictures, area.states)
    return {"highlight": embedding.as_palette_png(indices, paint.palette(scene.canvas.lined_up))}


def _values(scene: Scene, patch: Patch) -> dict[str, Values]:
    found = {side: embedding.values_of(view, patch.samples[side]) for side, view in scene.views.items()}
    return {_PANES[side]: values for side, values in found.items() if values}


def _crop(scene: Scene, patch: Patch) -> Area:
    area = painted(scene, patch)
    pictures = {_PANES[side]: embedding.as_png(picture) for side, picture in area.pictures.items()}
    return Area(patch.box, pictures | _highlight(scene, area), True, _values(scene, patch))


def _crops(scene: Scene, patches: Sequence[tuple[Change, Patch]], room: float) -> list[Area]:
    """Of the first changes. To fit they shrink, and before they are too small to read there are fewer."""
    pixels = max((patch.states.size for _, patch in patches), default=0)
    while True:
        crops = [_crop(scene, patch) for _, patch in patches]
        size = sum(crop.nbytes for crop in crops)
        if size <= room or (len(crops) == 1 and pixels <= _LEAST_PIXELS):
            return crops
        if len(crops) > 1 and pixels <= _READABLE_PIXELS:
            patches = patches[: max(1, int(len(crops) * room / size))]
        else:
            least = _READABLE_PIXELS if len(crops) > 1 else _LEAST_PIXELS
            pixels = max(least, int(0.85 * pixels * room / size))
            patches = [(change, patch.cut(window(change, pixels, patch.box))) for change, patch in patches]


def _overview(scene: Scene, area: Painted, factor: int, room: float) -> tuple[Area, int]:
    """The best that fits, and by how much it is reduced: PNG, else JPEG, else the same at half the size."""
    while True:
        highlight, tiny = _highlight(scene, area), area.states.size <= _LEAST_PIXELS
        png_may_fit = tiny or sum(map(embedding.likely_png_bytes, area.pictures.values())) < 2 * room
        for lossless in (True, False) if png_may_fit else (False,):
            encode = embedding.as_png if lossless else embedding.as_jpeg
            pictures = {_PANES[side]: encode(picture) for side, picture in area.pictures.items()}
            overview = Area(scene.canvas.box, pictures | highlight, lossless and factor == 1, {})
            if overview.nbytes <= room or tiny:
                return overview, factor
        area, factor = area.reduced(2), factor * 2


def _side(view: View, translucent: bool) -> Side:
    spec = view.plane.header.spec
    colours = spec.colours
    colour_names = ["R", "G", "B"] if colours == 3 else [""] * colours
    names = spec.channel_names or colour_names + ["A"] * spec.alpha
    length = view.plane.length if isinstance(view.plane, FoldedPlane) else None
    return Side(view.plane.columns, length, tuple(names[view.shown]), plain=not (view.stretch or translucent))


def _legend(scene: Scene, areas: Sequence[Painted | Patch], not_finite: bool) -> list[tuple[str, paint.Colour]]:
    inks = {} if scene.lone else paint.inks(scene.canvas.lined_up)
    used = [ink for state, ink in inks.items() if ink.meaning and any((area.states == state).any() for area in areas)]
    legend = [(ink.meaning, ink.on_white) for ink in used]
    return [*legend, ("NaN, infinite or missing", NOT_FINITE)] if not_finite else legend


def _least_reduction(rows: int, columns: int, room: int) -> int:
    overview_pixels = min(_MOST_OVERVIEW_PIXELS, _PIXELS_A_BYTE * room)
    by_area, by_side = sqrt(rows * columns / overview_pixels), max(rows, columns) / _LONGEST_SIDE
    return ceil(max(by_area, by_side))


def preview(context: JobContext, verdict: Verdict, room: int) -> Preview:
    """Inputs of one file alone, which was added or removed, give only its picture."""
    scene = Scene(context, verdict)
    canvas, changes = scene.canvas, changes_of(scene)
    pixels = canvas.rows * canvas.columns
    factor = _least_reduction(canvas.rows, canvas.columns, room)

    cropped = changes[: max(1, int(_CROPS_SHARE * room / _BYTES_A_CROP))]
    patch_pixels = min(2 * room, _MOST_PATCH_BYTES // sum(view.pixel_bytes for view in scene.views.values()))
    crop_pixels = max(1, min(_MOST_CROP_PIXELS, patch_pixels // max(1, len(cropped))))
    boxes = [window(change, crop_pixels, canvas.box) for change in cropped]
    all_values_may_fit = factor == 1 and pixels <= min(patch_pixels, room // 4)
    whole, patches = gather(scene, [*boxes, canvas.box] if all_values_may_fit else boxes, factor)

    crops = _crops(scene, list(zip(cropped, patches, strict=False)), _CROPS_SHARE * room)
    room -= sum(crop.nbytes for crop in crops)
    overview, factor = _overview(scene, whole, factor, room)
    if all_values_may_fit and (with_values := overview._replace(values=_values(scene, patches[-1]))).nbytes <= room:
        overview = with_values

    from_the_top = sorted(range(len(changes)), key=lambda index: (changes[index].box.y, changes[index].box.x))
    other_planes, unsearched_pages = scene.other_planes()
    return Preview(
        overview=overview,
        reduction=factor,
        crops=tuple(crops),
        changes=tuple(changes[index].box for index in from_the_top),
        crop_of=tuple(index if index < len(crops) else None for index in from_the_top),
        sides={_PANES[side]: _side(view, side in whole.translucent) for side, view in scene.views.items()},
        runs=tuple(canvas.runs),
        legend=tuple(_legend(scene, [whole, *patches], whole.not_finite)),
        stretch=next(iter(scene.views.values())).stretch,
        plane=scene.plane_name(canvas.page, canvas.channel),
        other_planes=tuple(other_planes[:_MOST_LISTED_PLANES]),
        unlisted_planes=len(other_planes[_MOST_LISTED_PLANES:]),
        unsearched_pages=unsearched_pages,
    )
