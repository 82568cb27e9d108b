"""Words the warnings about a command's results, and keeps a message that concerns many files from being repeated."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from imgops.core.dtypes import FLOAT_TYPES
from imgops.core.options import Options
from imgops.core.results import ClipCause, Result
from imgops.report.text import format_count

_MOST_FILES_NAMED = 20  # in the line that counts the repeats of a message


class Repeats:
    """Tells whether a message was seen before about other files, and counts those files."""

    def __init__(self) -> None:
        self._files_by_cause: dict[str, list[str]] = {}

    def first_file_with(self, message: str, names: Sequence[str | None]) -> str | None:
        """Record a message about a job with these files. Return the file that it was first said of, or None."""
        known = [name for name in names if name]
        longest_first = sorted(known, key=len, reverse=True)  # one name may be part of another
        pattern = "|".join(map(re.escape, longest_first))
        cause = re.sub(pattern, lambda match: f"\0{known.index(match[0])}", message) if known else message
        files = self._files_by_cause.setdefault(cause, [])
        files.append(next((name for name in known if name in message), known[0] if known else ""))
        return files[0] if len(files) > 1 else None

    def summary_lines(self) -> Iterator[str]:
        """Yield a line for each message that was repeated, with the count and the names of the other files."""
        for first, *others in self._files_by_cause.values():
            if others:
                names = ", ".join(others[:_MOST_FILES_NAMED])
                rest = " and so on; --json lists them all" if len(others) > _MOST_FILES_NAMED else ""
                yield f"what is said of {first} also holds for {format_count(len(others), 'more file')}: {names}{rest}"


class ClippingTotals:
    """Adds up the samples of all the results that could not be stored as they were computed, by cause."""

    def __init__(self) -> None:
        self._samples: Counter[ClipCause | None] = Counter()  # None counts the samples that were out of range
        self._files: Counter[ClipCause | None] = Counter()
        self._dtypes: dict[str, None] = {}  # the types that samples did not fit, in the order seen

    def add(self, result: Result) -> None:
        """Count one result's clipped samples."""
        if not result.clipped:
            return
        counts: dict[ClipCause | None, int] = dict((result.clipped_by_cause or {}).items())
        counts[None] = result.clipped - sum(counts.values())
        for cause, count in counts.items():
            if count > 0:
                self._samples[cause] += count
                self._files[cause] += 1
        if counts[None] > 0:
            self._dtypes[str(result.dtype)] = None

    def warnings(self, options: Options, counts_files: bool) -> Iterator[str]:
        """Yield a warning for each cause. --overflow accepts all of them but a collision with the nodata value."""
        for cause, count in self._samples.items():
            if cause == "nodata" or not options.is_given("overflow"):
                where = f" in {format_count(self._files[cause], 'file')}" if counts_files else ""
                was = "was" if count == 1 else "were"
                yield f"{format_count(count, 'sample')}{where} {self._explain(cause, was, options)}"

    def _explain(self, cause: ClipCause | None, was: str, options: Options) -> str:
        """Return what happened to the samples, and what to do about it."""
        accept = "add --overflow saturate if that is meant"
        if cause == "nodata":
            return (
                f"came out as the nodata value, and {was} changed by one step to stay valid; "
                "choose a value that no result has with --nodata"
            )
        if cause == "matched":
            return f"of B {was} clipped by --match; to keep such values, convert B with imgops convert --dtype float32"
        if cause == "transparent":
            return (
                f"had colour under an alpha of 0, which this format cannot hold, and {was} stored as 0; {accept}, "
                "or write a .tif or .exr to keep it"
            )
        # A wider integer type would keep the values too, but viewers would show the image nearly black.
        keep = "write a .tif with --dtype float32 to keep such values for further computing"
        if options.quant_out:
            keep = "give --quant-out a larger scale"
        if cause == "undefined":
            if options.formula:  # an integer division by zero has no result in floats either
                keep = "choose their value with where() in the formula"
            return f"had no value, as after a division by zero or NaN, and {was} stored as 0; {accept}, or {keep}"
        return f"did not fit {' or '.join(self._dtypes)} and {was} clipped; {accept}, or {keep}"


def dead_samples_warning(samples: int, dtype: str) -> str:
    """Return the warning about samples that a flat cannot correct."""
    return (
        f"the flat is not above its dark in {format_count(samples, 'sample')}, "
        f"where the result is {'NaN' if dtype in FLOAT_TYPES else 0}"
    )
