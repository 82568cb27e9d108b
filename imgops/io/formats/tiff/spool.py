"""Holds strips that are ready before their turn."""

from collections.abc import Iterable, Iterator
from typing import IO

_IN_MEMORY_BYTES = 16 << 20


class Spool:
    """Strips by key, in memory while they are few and then in a temporary file."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: dict[int, list[tuple[int, int]]] = {}

    def add(self, key: int, strips: Iterable[bytes]) -> None:
        if self._file is None:
            from tempfile import SpooledTemporaryFile

            self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 - `close` does
        for strip in strips:
            self._places.setdefault(key, []).append((self._file.seek(0, 2), self._file.write(strip)))

    def strips(self, key: int) -> Iterator[bytes]:
        assert self._file
        for offset, count in self._places[key]:
            self._file.seek(offset)
            yield self._file.read(count)

    def close(self) -> None:
        if self._file:
            self._file.close()
