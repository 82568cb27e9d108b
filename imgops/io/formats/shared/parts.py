"""Files whose parts are different things, as FITS extensions and EXR parts with different names are."""

import re
from collections.abc import Sequence

from imgops.errors import OperandError
from imgops.io.formats.shared.request import ReadRequest


def _matching(request: ReadRequest, names: Sequence[str], which: str) -> Sequence[str]:
    if which in names:
        return [which]
    if same_but_for_case := [name for name in names if name.casefold() == which.casefold()]:
        return same_but_for_case
    if re.fullmatch(r"[0-9]{1,9}", which) and int(which) < len(names):
        return [names[int(which)]]
    if span := re.fullmatch(r"([0-9]{0,9}):([0-9]{0,9})", which):
        start, stop = int(span[1] or 0), int(span[2] or len(names))
        if start < stop <= len(names):
            return names[start:stop]
    raise OperandError(f"{request.name}: has no part {which}; give --select part= one of {', '.join(names)}")


def selected_parts(request: ReadRequest, names: Sequence[str]) -> list[str]:
    """Those of a file's distinct names that --select leaves, in the order asked for. Its only one may be ""."""
    for selection in request.options.select:
        if selection.axis == "part" and any(names):
            names = [name for which in selection.which for name in _matching(request, names, which)]
    return list(dict.fromkeys(names))
