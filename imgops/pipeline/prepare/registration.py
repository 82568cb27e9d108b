"""Finds how far one grey image is shifted and turned against another, or that there is no reliable answer.

1. Each image is cleaned of hot pixels and halved repeatedly, into a pyramid.
2. At the smallest level, a cross-correlation proposes a few moves.
3. Each is refined from level to level, by robust Gauss-Newton steps on the pixels where A has strong gradients.
4. Each is scored by how well the gradients then correlate. The best is the answer, if it is good and precise enough.
5. If there is no answer, the images change roles and the search is made once more.

Positions are (x, y), with row 0 on top. Pixel (x, y) of a level lies at (2x, 2y) of the next larger one.
"""

from collections.abc import Iterator
from functools import cached_property
from math import ceil, cos, hypot, radians, sin, sqrt
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.core.opencv import cv2

SMALLEST_SIDE = 16
LONGEST_SIDE = 32766  # OpenCV's limit for interpolating at given positions

_COARSE_SIDE = 200  # the pyramid ends at a level whose longer side is at most this
_LEAST_COARSE_SIDE = 24  # or earlier, if the shorter side would fall below this
_SEARCH_SHARE = 0.27  # of the width and height: a quarter, and some room
_TRIAL_ANGLES = tuple(map(radians, (0, 2, -2, 4, -4)))
_MOST_CANDIDATES = 6
_CANDIDATE_SHARE = 0.7  # a peak of the correlation is a candidate if it has this share of the highest

_POINTS = 1500  # for each direction of the gradient, on each level
_STRONG_SHARE = 0.08  # the points are spread over this share of a level's pixels that have the strongest gradients,
_MOST_STRONG = 30000  # but over no more pixels than this, so that a few stars in a large sky are still among them
_GRID_SIDE = 16  # in cells
_MARGIN = 3  # points stay this far from the edges, where filters and interpolation lack neighbours
_NOISE_FACTOR = 30  # the strongest gradients of pure noise have well under this many times its usual energy
_LEAST_POINTS = 24
_MOST_STEPS = 12
_LONGEST_STEP = 4  # in a level's pixels; gradients say nothing about what is farther away
# From the median squared residual to the variance, times 4 because blurring makes nearby points share their noise.
_VARIANCE_FACTOR = 2.2 * 4

_LEAST_SCORE = 0.5  # true matches score far above this, and unrelated images far below
_LARGEST_UNCERTAINTY = 0.05  # in pixels: the standard error of the move at a corner
_WHOLE_PIXEL_TOLERANCE = 0.05

_TINY = 1e-30  # keeps a divisor from being 0
_NEIGHBOURS_BEFORE = np.array([[1, 1, 1], [1, 0, 0], [0, 0, 0]], np.uint8)
_NEIGHBOURS_AFTER = np.array([[0, 0, 0], [0, 0, 1], [1, 1, 1]], np.uint8)


class Move(NamedTuple):
    """Where A's content lies in B: turned about the centre, and then shifted."""

    dx: float = 0  # to the right, in pixels
    dy: float = 0  # down
    angle: float = 0  # counter-clockwise, in radians

    def apply(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Return where points of A lie in B. Both are counted from the centre."""
        cosine, sine = cos(self.angle), sin(self.angle)
        return cosine * x + sine * y + self.dx, cosine * y - sine * x + self.dy

    def scaled(self, factor: float) -> "Move":
        """Return the same move for images that are `factor` times as large."""
        return Move(self.dx * factor, self.dy * factor, self.angle)

    def inverse(self) -> "Move":
        """Return the move that takes B's content to where it is in A."""
        cosine, sine = cos(self.angle), sin(self.angle)
        return Move(sine * self.dy - cosine * self.dx, -sine * self.dx - cosine * self.dy, -self.angle)

    def distance_to(self, other: "Move", radius: float) -> float:
        """Return at most how far apart two moves put a point that is within `radius` of the centre."""
        return hypot(self.dx - other.dx, self.dy - other.dy) + abs(self.angle - other.angle) * radius


class _Points(NamedTuple):
    """The pixels of one level of A that a move is measured on. Positions are counted from the centre."""

    x: Array
    y: Array
    values: Array
    gradient_x: Array
    gradient_y: Array
    cells: Array  # the index of each one's cell, in a grid over the image
    weights: Array  # see `_balance_cells`
    noise: float  # the squared gradient that is usual on this level


class _Match(NamedTuple):
    """A refined move, with how well it fits."""

    move: Move
    score: float  # a correlation, at most 1
    uncertainty: float  # in pixels


class Pyramid:
    """A grey image at several sizes, the full size first. `valid` is false where it has no usable value, or is None."""

    def __init__(self, grey: Array, valid: Array | None) -> None:
        rows, columns = grey.shape
        self.centre = (columns - 1) / 2, (rows - 1) / 2
        self.radius = hypot(*self.centre)

        cleaned = _remove_hot_pixels(grey).astype(np.float32, copy=False)
        # Blurring makes the values between pixels predictable, which a fraction of a pixel is measured by.
        self.levels = [cv2.GaussianBlur(cleaned, (5, 5), 1)]
        self.valid_levels = [None if valid is None else _shrink_valid_area(valid.view(np.uint8))]
        while max(self.levels[-1].shape) > _COARSE_SIDE and min(self.levels[-1].shape) >= 2 * _LEAST_COARSE_SIDE:
            self.levels.append(cv2.pyrDown(self.levels[-1]))
            larger = self.valid_levels[-1]
            self.valid_levels.append(None if larger is None else np.ascontiguousarray(larger[::2, ::2]))

    @cached_property
    def detail(self) -> Array:
        """The smallest level without its smooth background, and with faint features nearly as strong as bright ones."""
        coarse, valid = self.levels[-1], self.valid_levels[-1]
        detail = coarse - cv2.GaussianBlur(coarse, (0, 0), 2.5)
        if valid is not None:
            detail *= valid
        local_contrast = cv2.GaussianBlur(np.abs(detail), (0, 0), 2.5)
        noise = 4 * _median(local_contrast.ravel()[::7]) + 0.05 * local_contrast.mean() + _TINY
        return detail / (local_contrast + noise)

    @cached_property
    def points(self) -> list[_Points]:
        """For each level, pixels with a strong gradient along x, and as many with a strong gradient along y."""
        return [self._find_points(level) for level in range(len(self.levels))]

    def centre_of(self, level: int) -> tuple[float, float]:
        """Return where the image's centre lies on a level."""
        return self.centre[0] / 2**level, self.centre[1] / 2**level

    def _find_points(self, level: int) -> _Points:
        """Return the points of one level."""
        image, valid = self.levels[level], self.valid_levels[level]
        gradients = [cv2.Sobel(image, cv2.CV_32F, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1))]
        indices = np.concatenate([_strongest_pixels(gradient, valid) for gradient in gradients])
        y, x = np.divmod(indices, image.shape[1])
        centre_x, centre_y = self.centre_of(level)
        values, gradient_x, gradient_y = (plane.ravel()[indices].astype(np.float64) for plane in (image, *gradients))

        rows, columns = image.shape
        cells = y * _GRID_SIDE // rows * _GRID_SIDE + x * _GRID_SIDE // columns
        noise = sum(_median(np.abs(gradient.ravel()[:: image.size // 1000 | 1])) ** 2 for gradient in gradients)
        weights = _balance_cells(gradient_x**2 + gradient_y**2, cells, noise)
        return _Points(x - centre_x, y - centre_y, values, gradient_x, gradient_y, cells, weights, noise)

    def sample(self, level: int, x: Array, y: Array) -> tuple[Array, Array]:
        """Return a level's values at these positions from the centre, and which of those positions are usable."""
        image, valid = self.levels[level], self.valid_levels[level]
        centre_x, centre_y = self.centre_of(level)
        map_x, map_y = (x + centre_x).astype(np.float32)[None], (y + centre_y).astype(np.float32)[None]
        rows, columns = image.shape
        usable = (abs(map_x - (columns - 1) / 2) < columns / 2 - _MARGIN) & (
            abs(map_y - (rows - 1) / 2) < rows / 2 - _MARGIN
        )
        if valid is not None:
            usable &= cv2.remap(valid, map_x, map_y, cv2.INTER_NEAREST) != 0
        values = cv2.remap(image, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return values[0].astype(np.float64), usable[0]


def _remove_hot_pixels(grey: Array) -> Array:
    """Return the image without single bright or dark pixels, and without pairs of them. Thin lines stay.

    A hot pixel is in the same place in every frame, and would pull a star field's match to no shift at all. So a pixel
    may be only as bright, or as dark, as some neighbour before it and some neighbour after it.
    """
    halves = _NEIGHBOURS_BEFORE, _NEIGHBOURS_AFTER
    highest = cv2.min(*(cv2.dilate(grey, half) for half in halves))
    lowest = cv2.max(*(cv2.erode(grey, half) for half in halves))
    # On a slope the two limits may cross. The pixel then lies between them, and keeps its value.
    return cv2.max(cv2.min(grey, cv2.max(lowest, highest)), cv2.min(lowest, highest))


def _median(values: Array) -> float:
    """Return the middle value, or the upper of two. This is several times quicker than `np.median`."""
    middle = len(values) // 2
    return float(np.partition(values, middle)[middle])


def _balance_cells(energies: Array, cells: Array, noise: float) -> Array:
    """Return a weight for each point, such that no small part of the image outweighs the rest.

    A bright change, or a pair of hot pixels, can have far more energy (squared gradient) than all the other features
    together. So of the cells that hold more than noise, the strongest quarter are weighed down to the next one.
    """
    totals = np.bincount(cells, energies)
    above_noise = np.sort(totals[totals > _NOISE_FACTOR * noise * np.bincount(cells)])
    if not len(above_noise):
        return np.ones(len(cells))
    limit = above_noise[len(above_noise) * 3 // 4]
    return (limit / np.maximum(totals, limit))[cells]


def _shrink_valid_area(valid: Array) -> Array:
    """Return the valid pixels that are far enough from any other for the filters not to reach one."""
    return cv2.erode(valid, np.ones((2 * _MARGIN + 1,) * 2, np.uint8))


def _strongest_pixels(gradient: Array, valid: Array | None) -> Array:
    """Return the flat indices of about `_POINTS` pixels, spread evenly among those with the strongest gradients."""
    strength = np.abs(gradient)
    if valid is not None:
        strength *= valid
    strength[:_MARGIN] = strength[-_MARGIN:] = strength[:, :_MARGIN] = strength[:, -_MARGIN:] = 0
    strength = strength.ravel()

    wanted = min(max(strength.size * _STRONG_SHARE, _POINTS / 4), _MOST_STRONG, strength.size / 2)
    # The threshold comes from a sample. Its step is a prime, so that it does not keep to the same columns.
    step = 1 if wanted < 1000 else 31
    sample = strength[::step]
    rank = len(sample) - ceil(wanted / step)
    threshold = np.partition(sample, rank)[rank]
    strong = np.flatnonzero(strength >= threshold if threshold else strength > 0)
    return strong[np.linspace(0, len(strong) - 1, min(_POINTS, len(strong))).astype(np.intp)]


def find_move(a: Pyramid, b: Pyramid, may_turn: bool) -> Move | None:
    """Return the move that takes A's content to where it is in B, or None if no move is reliable."""
    move = _find_move_by_points_of(a, b, may_turn)
    if move is None and (backwards := _find_move_by_points_of(b, a, may_turn)):
        return backwards.inverse()  # A's strongest gradients may be something that B lacks, such as a satellite's trail
    return move


def _find_move_by_points_of(a: Pyramid, b: Pyramid, may_turn: bool) -> Move | None:
    """Return the move from A to B that A's strongest gradients show, or None if they show none reliably."""
    refined = (_refine_on_all_levels(a, b, move, may_turn) for move in _propose_moves(a, b, may_turn))
    matches = [match for match in refined if match and match.score >= _LEAST_SCORE]
    if not matches:
        return None

    # A repeating pattern matches equally well in many places, but for noise.
    least_misfit = min(1 - match.score for match in matches)
    best = [match for match in matches if 1 - match.score <= 1.15 * least_misfit + 1e-5]
    move, _, uncertainty = min(best, key=lambda match: match.move.distance_to(Move(), a.radius))
    if uncertainty > _LARGEST_UNCERTAINTY:
        return None
    whole = Move(round(move.dx), round(move.dy))
    return whole if move.distance_to(whole, a.radius) <= _WHOLE_PIXEL_TOLERANCE else move


# Proposing moves


def _propose_moves(a: Pyramid, b: Pyramid, may_turn: bool) -> list[Move]:
    """Return the moves on the smallest level at which the images correlate best."""
    peaks = sorted(_find_peaks(a, b, _TRIAL_ANGLES if may_turn else (0,)), reverse=True)
    radius = a.radius / 2 ** (len(a.levels) - 1)
    candidates: list[Move] = []
    for height, move in peaks:
        if height < _CANDIDATE_SHARE * peaks[0][0]:
            break
        if all(hypot(move.dx - other.dx, move.dy - other.dy) > 2 for other in candidates):  # not one peak at two angles
            candidates.append(move)
    if len(candidates) <= _MOST_CANDIDATES:
        return candidates
    # So many peaks come from a repeating pattern. The smallest of its moves must be among the candidates.
    smallest = min(candidates, key=lambda move: move.distance_to(Move(), radius))
    return list(dict.fromkeys([*candidates[:_MOST_CANDIDATES], smallest]))


def _find_peaks(a: Pyramid, b: Pyramid, angles: tuple[float, ...]) -> Iterator[tuple[float, Move]]:
    """Yield the height and the move of each high peak of the cross-correlation, with A turned by each angle."""
    rows, columns = a.detail.shape
    reach_x, reach_y = ceil(columns * _SEARCH_SHARE), ceil(rows * _SEARCH_SHARE)
    padded_shape = cv2.getOptimalDFTSize(rows + reach_y), cv2.getOptimalDFTSize(columns + reach_x)

    def spectrum(image: Array) -> Array:
        padded = np.zeros(padded_shape, np.float32)  # the zeros keep a shift from wrapping around
        padded[:rows, :columns] = image
        return cv2.dft(padded)

    shifts_x, shifts_y = np.arange(-reach_x, reach_x + 1), np.arange(-reach_y, reach_y + 1)
    overlap = np.outer(rows - abs(shifts_y), columns - abs(shifts_x)).astype(np.float32)
    spectrum_of_b = spectrum(b.detail)
    for angle in angles:
        turned = a.detail
        if angle:
            matrix = cv2.getRotationMatrix2D(a.centre_of(len(a.levels) - 1), np.degrees(angle), 1)
            turned = cv2.warpAffine(turned, matrix, (columns, rows))
        product = cv2.mulSpectrums(spectrum_of_b, spectrum(turned), 0, conjB=True)
        correlation = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT)[np.ix_(shifts_y, shifts_x)] / overlap

        is_peak = correlation == cv2.dilate(correlation, np.ones((3, 3), np.uint8))
        is_high = correlation > max(_CANDIDATE_SHARE * correlation.max(), 0)
        for row, column in np.argwhere(is_peak & is_high).tolist():
            yield float(correlation[row, column]), Move(column - reach_x, row - reach_y, angle)


# Refining and scoring a move


def _refine_on_all_levels(a: Pyramid, b: Pyramid, move: Move, may_turn: bool) -> _Match | None:
    """Refine a move from the smallest level up to the full size, and score it. Return None if it is lost on the way."""
    for level in reversed(range(len(a.levels))):
        refined = _refine(a, b, level, move, may_turn)
        if refined is None:
            return None
        move, uncertainty = refined
        if level:
            move = move.scaled(2)
    return _Match(move, _score(a, b, move), uncertainty)


def _refine(a: Pyramid, b: Pyramid, level: int, move: Move, may_turn: bool) -> tuple[Move, float] | None:
    """Return the best move near this one on one level, and its standard error in pixels; or None if there is none.

    The model is B(move(p)) = gain × A(p) + offset. Each step fits that for a small change of the move.
    """
    points = a.points[level]
    if len(points.x) < _LEAST_POINTS:
        return None
    radius = a.radius / 2**level
    # How A's value at each point changes if the point goes right, down, or round the centre by one pixel at a corner.
    slopes = [points.gradient_x, points.gradient_y]
    if may_turn:
        slopes.append((points.gradient_x * points.y - points.gradient_y * points.x) / radius)
    terms = np.stack([*slopes, points.values - points.values.mean(), np.ones_like(points.values)])
    steepness = points.gradient_x**2 + points.gradient_y**2
    precision = 0.05 if level else 0.004

    solution = None
    for _ in range(_MOST_STEPS):
        observed, usable = b.sample(level, *move.apply(points.x, points.y))
        if np.count_nonzero(usable) < _LEAST_POINTS:
            return None
        is_first_step = solution is None
        gain, offset = (
            _guess_gain_and_offset(terms[-2][usable], observed[usable]) if solution is None else solution[-2:]
        )
        if not gain > 0:
            return None

        # Points that fit badly, as those in a changed area do, count for little. On a steep edge, a large residual may
        # only mean that the move is still a little off.
        squares = ((observed - offset) / gain - terms[-2]) ** 2
        typical = _median(squares[usable])
        tolerated = 8 * typical + (0.5 if is_first_step else 0.1) * steepness + _TINY
        weighted = terms * (usable * points.weights / (1 + squares / tolerated) ** 2)
        try:
            inverse = np.linalg.inv(weighted @ terms.T)
        except np.linalg.LinAlgError:
            return None
        solution = inverse @ (weighted @ observed)

        errors = solution[:-2] / solution[-2]  # B was sampled this far beyond the points' content
        if not abs(errors).max() < _LONGEST_STEP:
            return None
        step_x, step_y = Move(angle=move.angle).apply(errors[0], errors[1])
        turn = errors[2] / radius if may_turn else 0
        move = Move(move.dx - float(step_x), move.dy - float(step_y), move.angle - float(turn))
        if abs(errors).sum() < precision and not is_first_step:
            break

    covariance = inverse @ (weighted @ weighted.T) @ inverse * typical * _VARIANCE_FACTOR
    return move, sqrt(abs(np.trace(covariance[:-2, :-2])))


def _guess_gain_and_offset(a: Array, b: Array) -> tuple[float, float]:
    """Return a gain and an offset that take most of A's values to about B's, even if some of them have changed."""
    middle_of_a, middle_of_b = _median(a), _median(b)
    spread_of_a, spread_of_b = _median(abs(a - middle_of_a)), _median(abs(b - middle_of_b))
    if not (spread_of_a and spread_of_b):  # most points have one value, as in a drawing
        spread_of_a, spread_of_b = a.std() + _TINY, b.std()
    gain = spread_of_b / spread_of_a
    return gain, middle_of_b - gain * middle_of_a


def _score(a: Pyramid, b: Pyramid, move: Move) -> float:
    """Return how well the images' gradients correlate under a move: along x or along y, whichever is worse.

    One score for both would accept a page that has slid along the ruled lines of its table.
    """
    points = a.points[0]
    scores = []
    for gradient, (step_x, step_y) in ((points.gradient_x, (1, 0)), (points.gradient_y, (0, 1))):
        ahead, ahead_is_usable = b.sample(0, *move.apply(points.x + step_x, points.y + step_y))
        behind, behind_is_usable = b.sample(0, *move.apply(points.x - step_x, points.y - step_y))
        usable = ahead_is_usable & behind_is_usable
        if np.count_nonzero(usable) < _LEAST_POINTS:
            return 0
        of_a, of_b, cells = gradient[usable], (ahead - behind)[usable] / 2, points.cells[usable]
        gain_squared = (_median(abs(of_b)) / (_median(abs(of_a)) + _TINY)) ** 2
        of_a = of_a * np.sqrt(_balance_cells(of_a**2, cells, points.noise))
        of_b = of_b * np.sqrt(_balance_cells(of_b**2, cells, points.noise * gain_squared))
        scores.append(of_a @ of_b / sqrt((of_a @ of_a) * (of_b @ of_b) + _TINY))
    return float(min(scores))
