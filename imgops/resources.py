"""How many cores and how much memory this process may use, in a container too."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil

_MEMBERSHIP, _GROUPS = "/proc/self/cgroup", "/sys/fs/cgroup"


def _text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _control_groups(controller: str) -> Iterator[str]:
    """The folders of this process's cgroup and of those above it, as each may set a limit.

    loky reads only the topmost, and psutil none.
    """
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            names = [name for name in group.split("/") if name]
            for depth in range(len(names) + 1):
                yield os.path.join(_GROUPS, controller if controllers else "", *names[:depth])


def _limit(group: str, *files: str) -> list[int]:
    """The numbers in those of the files that exist. There are none if one says "max" or -1."""
    words = [word for name in files for word in _text(os.path.join(group, name)).split()]
    return list(map(int, words)) if all(word.isdigit() for word in words) else []


@cache
def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        if limit := _limit(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            quota, period = limit
            cores = min(cores, ceil(quota / period))
    return cores


def free_memory() -> int:
    import psutil

    free: int = psutil.virtual_memory().available
    for group in _control_groups("memory"):
        free = min([free, *_limit(group, "memory.max", "memory.limit_in_bytes")])
    return free


def has_memory_ulimit() -> bool:
    """Whether allocations can fail while the machine has memory to spare, as under `ulimit -v`."""
    if sys.platform == "win32":
        return False
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return any(limit != resource.RLIM_INFINITY for limit in limits)


def advice_on_failure(error: BaseException) -> str:
    """What to say of an error that imgops has no words for. Short of memory, libraries fail in any way."""
    advice = "the memory limit (ulimit) may be too low" if has_memory_ulimit() else "please report this"
    return f"imgops failed ({type(error).__name__}: {error}); {advice}"


def reuse_freed_memory() -> None:
    """Tune the allocator. Only for processes that are imgops' own.

    Once glibc has seen a block this large freed, it keeps smaller ones for reuse. Otherwise it hands every band
    back to the system, and faulting it in again takes longer than the arithmetic.
    """
    with suppress(MemoryError):
        bytes(31 << 20)
