"""A job's inputs, opened: its operands, and the pictures that its options name."""

import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from imgops.errors import OperandError, ReadError
from imgops.formats import choose_page, open_source
from imgops.job.compute import read_whole
from imgops.job.passes import for_several_passes
from imgops.model import Pages, Source, T, held
from imgops.spec.given import Constant, Frames
from imgops.spec.header import Header, Input
from imgops.spec.options import Options
from imgops.spec.recipe import Recipe
from imgops.spec.resolve import resolve
from imgops.spec.values import Rectangle

_KEPT_BYTES = 96 << 20  # a common input that is larger and can stream is read anew for each job


class Cache:
    """Keeps what the jobs of a batch share: the `common` operands, masks, flats and darks."""

    def __init__(self, common: Collection[Input] = ()) -> None:
        self.common = common
        self.files = ExitStack()
        self._kept: dict[object, Any] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type["Cache"], tuple[Collection[Input]]]:
        return type(self), (self.common,)  # each worker keeps its own

    def once(self, key: object, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._kept:
                self._kept[key] = make()
            return self._kept[key]

    def close(self) -> None:
        self.files.close()


class Inputs(NamedTuple):
    verb: str
    options: Options
    sources: list[Source]
    number: Any
    cache: Cache

    @property
    def mode(self) -> str:
        return self.options["method"] if self.verb == "normalize" else self.verb

    @property
    def memory(self) -> int:
        """About how many bytes a job on them needs."""
        return sum(each.footprint + (0 if each.streams else each.header.form.nbytes) for each in self.sources)

    def recipe(self, extension: str | None = None, headers: Sequence[Header] | None = None) -> Recipe:
        headers = headers or [source.header for source in self.sources]
        return resolve(self.mode, self.options, headers, self.number, extension)

    def for_several_passes(self, threads: int = 1) -> "Inputs":
        """The same inputs, each decoded only once unless it is large."""
        return self._replace(sources=for_several_passes(once_if_identical(self.sources), threads))


def lagged(source: Source, lag: int) -> list[Source]:
    header = source.header
    pages = header.form.shape[0] if len(header.form.shape) >= 4 else 1
    if pages <= lag:
        advice = "give a folder or a longer stack" if header.form.picture else "a stack is a tensor of shape P×H×W×C"
        raise OperandError(f"{header.name} is {header.form.describe()}: too few frames for --lag {lag}; {advice}")
    return [Pages(source, lag, pages), Pages(source, 0, pages - lag)]


def _opened(origin: Any, options: Options) -> Source:
    return open_source(origin, options) if isinstance(origin, Input) else choose_page(origin, options)


def _shared(origin: Any, options: Options, cache: Cache, mask: bool = False) -> Source:
    def keep() -> Source:
        source = _opened(origin, options)
        if source.header.form.nbytes > _KEPT_BYTES and (source.streams or not mask):
            cache.files.callback(source.close)
            return source if source.streams else held(source, 1)
        with closing(source):
            return read_whole(source)

    return cache.once(origin, keep)


def fields(options: Options, cache: Cache, witnessed: bool = False) -> list[Source]:
    if "flat" not in options:
        return []
    from imgops.job import calibration

    def average() -> list[Source]:
        sums: Any = np
        if witnessed:
            from imgops.verify import cv as sums
        whole = Options({name: value for name, value in options.items() if name != "page"})
        return [
            calibration.averaged(
                options[key].name,
                [partial(_opened, origin, whole) for origin in options[key].origins],
                cache.files,
                sums,
                no_geo=options["no_geo"],
            )
            for key in ("flat", "dark")
            if key in options
        ]

    return cache.once(("fields", witnessed), average)


def open_shared(options: Options, cache: Cache) -> list[Source]:
    """The pictures that options name. Called before a batch starts, it says once what is wrong with them."""
    masks = [_shared(each, options, cache, True) for each in options["ignore"] if not isinstance(each, Rectangle)]
    return masks + fields(options, cache)


def open_inputs(
    verb: str, options: Options, operands: Sequence[Input | Source | Frames | Constant], files: ExitStack, cache: Cache
) -> Inputs:
    """Read the headers. `files` keeps the files open. The options have been through `files.named.with_files`."""
    sources, number = [], None
    for origin in operands:
        if isinstance(origin, Constant):
            number = origin.values
        elif isinstance(origin, Input) and origin in cache.common:
            sources.append(_shared(origin, options, cache))
        else:
            sources.append(files.enter_context(closing(_opened(origin, options))))
    if len(operands) == 1 and "lag" in options:
        sources = lagged(sources[0], options["lag"])
    return Inputs(verb, options, sources + open_shared(options, cache), number, cache)


def once_if_identical(sources: Sequence[Source]) -> list[Source]:
    """Of two files with the same bytes only one is decoded, which finds any damage in both."""
    if len(sources) > 1 and sources[0].content is not None and sources[0].content == sources[1].content:
        return [sources[0], sources[0], *sources[2:]]
    return list(sources)


def require_within_limit(source: Source, options: Options) -> None:
    """A file that streams escapes --max-pixels, unless the result is to be held whole."""
    header = source.header
    pixels = prod(header.form.shape[:3]) if header.form.picture else 0
    if source.streams and pixels > options["max_pixels"]:
        raise ReadError(
            f"{header.name}: its {pixels} pixels would be held at once, and the limit is {options['max_pixels']}; "
            "write TIFF or NPY, which stream, or raise --max-pixels"
        )
