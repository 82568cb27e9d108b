"""What a job works on: its operands opened, with the ones that many jobs share kept from the first."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from imgops.engine.stream import Pace
from imgops.errors import OperandError, ReadError
from imgops.formats import Input, choose_page, open_source
from imgops.job.compute import Computation, Measured, read_whole
from imgops.model import Pages, Source, T, held
from imgops.spec.header import Header
from imgops.spec.options import Options
from imgops.spec.recipe import Recipe
from imgops.spec.resolve import Number, resolve

Origin = Input | Source  # a file, or samples in memory
_KEPT_BYTES = 96 << 20  # a common operand that is larger and can stream is read anew for each job


class Frames(NamedTuple):
    """A flat or a dark."""

    name: str
    origins: tuple[Origin, ...]


class Task(NamedTuple):
    """What all the jobs of a batch have in common. Plain data."""

    mode: str
    options: Options
    number: Number = None
    extension: str | None = None  # of the format asked for
    masks: tuple[Origin, ...] = ()
    fields: tuple[Frames, ...] = ()  # the flat, then perhaps the dark
    common: Input | None = None  # an operand that every job has
    measured: Measured | None = None  # --shared
    threads: int = 1
    workers: int = 1  # how many jobs share the machine's memory


def lagged(source: Source, lag: int) -> list[Source]:
    """A stack's frames from the lag on, and the frames that many before them."""
    header = source.header
    pages = header.form.shape[0] if len(header.form.shape) >= 4 else 1
    if pages <= lag:
        advice = "give a folder or a longer stack" if header.form.picture else "a stack is a tensor of shape P×H×W×C"
        raise OperandError(f"{header.name} is {header.form.describe()}: too few frames for --lag {lag}; {advice}")
    return [Pages(source, lag, pages), Pages(source, 0, pages - lag)]


class Workbench:
    def __init__(self, task: Task) -> None:
        self.task = task
        self._kept: dict[object, Any] = {}
        self._files, self._lock = ExitStack(), threading.RLock()

    def __reduce__(self) -> tuple[type["Workbench"], tuple[Task]]:
        return type(self), (self.task,)  # each worker keeps its own

    def with_task(self, task: Task) -> "Workbench":
        """A bench with other settings that keeps the same operands."""
        other = Workbench(task)
        other._kept, other._files, other._lock = self._kept, self._files, self._lock
        return other

    def close(self) -> None:
        self._files.close()

    def _once(self, key: object, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._kept:
                self._kept[key] = make()
            return self._kept[key]

    def _opened(self, origin: Origin, every_page: bool = False) -> Source:
        options = self.task.options
        if every_page:
            options = Options({name: value for name, value in options.items() if name != "page"})
        return open_source(origin, options) if isinstance(origin, Input) else choose_page(origin, options)

    def _shared(self, origin: Origin) -> Source:
        def keep() -> Source:
            source = self._opened(origin)
            # Masks are opened before workers fork, which then share the file's position and cannot each decode it.
            can_wait = source.streams or origin not in self.task.masks
            if source.header.form.nbytes > _KEPT_BYTES and can_wait:
                self._files.callback(source.close)
                return source if source.streams else held(source, 1)  # not decoded before its need is weighed
            with closing(source):
                return read_whole(source)

        return self._once(origin, keep)

    def fields(self, witnessed: bool = False) -> list[Source]:
        """The flat and the dark, averaged by the core or by the verifier."""
        if not self.task.fields:
            return []
        from imgops.job import calibration

        def average() -> list[Source]:
            sums: Any = np
            if witnessed:
                from imgops.verify import cv as sums
            opener = partial(self._opened, every_page=True)
            return [
                calibration.averaged(
                    name,
                    [partial(opener, origin) for origin in origins],
                    self._files,
                    sums,
                    no_geo=self.task.options["no_geo"],
                )
                for name, origins in self.task.fields
            ]

        return self._once(("fields", witnessed), average)

    def extras(self) -> list[Source]:
        """The operands that options name."""
        return [*map(self._shared, self.task.masks), *self.fields()]

    def sources(self, a: Origin, b: Origin | None, files: ExitStack) -> list[Source]:
        sources = []
        for origin in (a,) if b is None else (a, b):
            if not isinstance(origin, Input):
                sources.append(choose_page(origin, self.task.options))
            elif origin == self.task.common:
                sources.append(self._shared(origin))
            else:
                sources.append(files.enter_context(closing(self._opened(origin))))
        if b is None and "lag" in self.task.options:
            sources = lagged(sources[0], self.task.options["lag"])
        return sources + self.extras() if self.task.masks or self.task.fields else sources

    def recipe(self, headers: Sequence[Header]) -> Recipe:
        task = self.task
        return resolve(task.mode, task.options, headers, task.number, task.extension)

    def gain(self, recipe: Recipe, pace: Pace) -> Measured:
        from imgops.job import calibration

        own = calibration.gain_recipe(recipe)
        witnessed = self.fields(witnessed=True) if self.task.options["verify"] else None
        return self._once(own, lambda: calibration.measure_gain(self.fields(), witnessed, own, pace))

    def computation(self, sources: Sequence[Source], recipe: Recipe, pace: Pace, count: bool) -> Computation:
        task, verify = self.task, "verify" in self.task.options
        if not task.fields:
            return Computation(
                once_if_identical(sources), recipe, pace, verify=verify, count=count, measured=task.measured
            )
        witnessed = self.fields(witnessed=True) if verify else ()
        return Computation(
            sources, recipe, pace, verify=verify, count=count, measured=self.gain(recipe, pace), witnessed=witnessed
        )


def once_if_identical(sources: Sequence[Source]) -> Sequence[Source]:
    """Of two files with the same bytes only one is decoded, which finds any damage in both."""
    if len(sources) > 1 and sources[0].content is not None and sources[0].content == sources[1].content:
        return [sources[0], sources[0], *sources[2:]]
    return sources


def require_within_limit(source: Source, options: Options) -> None:
    """A file that streams escapes --max-pixels, unless the result is to be held whole."""
    header = source.header
    pixels = prod(header.form.shape[:3]) if header.form.picture else 0
    if source.streams and pixels > options["max_pixels"]:
        raise ReadError(
            f"{header.name}: its {pixels} pixels would be held at once, and the limit is {options['max_pixels']}; "
            "write TIFF or NPY, which stream, or raise --max-pixels"
        )
