"""What every format's module is given, and the parts of reading and writing that several share."""

from collections.abc import Callable

import numpy as np

from imgops.core.arrays import Array, Reader, Region
from imgops.core.arrays import numpy_type as numpy_type


def row_reader(read_rows: Callable[[int, int, int], Array]) -> Reader:
    """A Reader made of `read_rows(page, top, bottom)`. Rows that two regions in a row share are read once."""
    last: list[tuple[int, int, Array]] = []

    def rows(page: int, top: int, bottom: int) -> Array:
        kept = last[0][2][top - last[0][1] :] if last and last[0][0] == page and last[0][1] <= top else ()
        if len(kept) >= bottom - top:
            return last[0][2][top - last[0][1] : bottom - last[0][1]]
        fresh = read_rows(page, top + len(kept), bottom)
        last[:] = [(page, top, np.concatenate([kept, fresh]) if len(kept) else fresh)]
        return last[0][2]

    def read(region: Region) -> Array:
        pages = [rows(page, region[1].start, region[1].stop) for page in range(region[0].start, region[0].stop)]
        return (pages[0][None] if len(pages) == 1 else np.stack(pages))[:, :, region[2], region[3]]

    return read
