"""Finds the images that options name: the masks of --ignore, the flat and the darks."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

from imgops.core.inputs import FrameSet, InputFile
from imgops.core.option_values import Rectangle
from imgops.core.options import Options
from imgops.io import listing

if TYPE_CHECKING:
    from imgops.core.source import Source


def _in_memory(image: object, name: str, options: Options) -> "Source":
    """Return the source of an image that was given from Python."""
    from imgops.io.memory import memory_source  # late, because it loads numpy

    return memory_source(image, name, options.for_reading())


def with_files(options: Options, temporaries: ExitStack) -> Options:
    """Return the options with each path in them as input files, and each image in memory as a source.

    `temporaries` keeps the copies that are made of pipes.
    """
    if not options.ignore and not options.flat:
        return options

    def find_area(area: object) -> object:
        if isinstance(area, Rectangle):
            return area
        return listing.file_input(area, temporaries) if isinstance(area, str) else _in_memory(area, "the mask", options)

    def find_frames(frames: FrameSet) -> FrameSet:
        [image] = frames.origins
        if isinstance(image, str):
            return frames._replace(origins=listing.files_in(image, temporaries))
        return frames._replace(origins=(_in_memory(image, frames.name, options),))

    flat_dark = options.flat_dark
    return options._replace(
        flat=options.flat and find_frames(options.flat),
        dark=options.dark and find_frames(options.dark),
        flat_dark=find_frames(flat_dark) if isinstance(flat_dark, FrameSet) else flat_dark,
        ignore=tuple(map(find_area, options.ignore)),
    )


def files_of(options: Options) -> Iterator[InputFile]:
    """Yield every file that the options name as an input. They must have been through `with_files`."""
    frames = [origin for _, frame_set in options.calibration_frames for origin in frame_set.origins]
    yield from (origin for origin in (*options.ignore, *frames) if isinstance(origin, InputFile))
    for quantization in filter(None, (options.quant_a, options.quant_b, options.quant_out)):
        yield from (InputFile(name, name) for name in quantization.files)
