"""The files that options name."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from imgops.files import listing
from imgops.spec.given import Constant, Frames
from imgops.spec.header import Input
from imgops.spec.options import Options
from imgops.spec.values import Quant, Rectangle

_FRAMES = {"flat": "the flat", "dark": "the dark", "flat_dark": "the flat's dark"}


def with_files(options: Options, temporaries: ExitStack, in_memory: Callable[[Any, str, Options], Any]) -> Options:
    """The options with each path as an Input, and each flat or dark as Frames. `in_memory` takes an array."""
    if "ignore" not in options and "flat" not in options:
        return options

    def area(given: Any) -> Any:
        if isinstance(given, Rectangle):
            return given
        return (
            listing.file_input(given, temporaries) if isinstance(given, str) else in_memory(given, "the mask", options)
        )

    def frames(given: Any, title: str) -> Frames | Constant:
        if isinstance(given, Constant):
            return given
        if isinstance(given, str):
            return Frames(given, listing.files_in(given, temporaries))
        return Frames(title, (in_memory(given, title, options),))

    found: dict[str, Any] = {name: frames(options[name], title) for name, title in _FRAMES.items() if name in options}
    if "ignore" in options:
        found["ignore"] = tuple(map(area, options["ignore"]))
    return Options(options | found)


def files_of(options: Options) -> Iterator[Input]:
    """The files in options that have been through `with_files`."""
    frames = [each for each in options.values() if isinstance(each, Frames)]
    origins = (*options["ignore"], *(origin for each in frames for origin in each.origins))
    yield from (origin for origin in origins if isinstance(origin, Input))
    yield from (Input(name, name) for each in options.values() if isinstance(each, Quant) for name in each.files)
