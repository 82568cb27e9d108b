"""For the codecs that can spread one picture over threads."""

from collections.abc import Callable
from types import SimpleNamespace

from imgops.core.arrays import Array, Reader
from imgops.core.header import Header
from imgops.core.source import LazySource


class DecodedOnThreads(LazySource):
    """`decode` is told how many threads its reader may use."""

    def __init__(self, header: Header, decode: Callable[[int], Array], content: bytes) -> None:
        # A closure over `self` would be a cycle, which keeps the file's bytes until garbage is collected.
        self._allowed = allowed = SimpleNamespace(threads=1)
        super().__init__(header, lambda: decode(allowed.threads), content)

    def reader(self, threads: int = 1) -> Reader:
        self._allowed.threads = threads
        return super().reader(threads)
