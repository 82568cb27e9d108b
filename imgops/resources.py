"""Finds how many cores and how much memory this process may use.

In a container, Linux's control groups (cgroups) of version 1 or 2 limit both, so their files are read here. The module
also tunes glibc's allocator, and words the errors that a lack of memory may have caused.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil

_CGROUP_MEMBERSHIP_FILE = "/proc/self/cgroup"
_CGROUP_ROOT = "/sys/fs/cgroup"
_LARGE_BLOCK_BYTES = 31 << 20  # just under 32 MiB, the most to which glibc raises its mmap threshold


@cache
def usable_cores() -> int:
    """Return how many cores this process may use, by its CPU affinity and any cgroup's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroup_folders("cpu"):
        if limits := _read_limits(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            quota, period = limits
            cores = min(cores, ceil(quota / period))
    return cores


def free_memory() -> int:
    """Return the bytes of memory that the system has available, or a cgroup's memory limit if that is lower."""
    import psutil

    free: int = psutil.virtual_memory().available
    for folder in _cgroup_folders("memory"):
        free = min([free, *_read_limits(folder, "memory.max", "memory.limit_in_bytes")])
    return free


def has_memory_ulimit() -> bool:
    """Return whether allocations can fail while the machine has memory to spare, as under `ulimit -v`."""
    if sys.platform == "win32":
        return False
    import resource

    limits = map(resource.getrlimit, (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return any(soft_limit != resource.RLIM_INFINITY for soft_limit, _ in limits)


def describe_unexpected_error(error: BaseException) -> str:
    """Return the message for an exception that is not one of imgops' own.

    It blames a memory limit if there is one, because libraries that are short of memory can fail in any way.
    """
    advice = "the memory limit (ulimit) may be too low" if has_memory_ulimit() else "please report this"
    return f"imgops failed ({type(error).__name__}: {error}); {advice}"


def reuse_freed_memory() -> None:
    """Make glibc's allocator keep freed memory for reuse. Call this only in processes that are imgops' own.

    It allocates and frees one large block, after which glibc keeps smaller blocks. Otherwise glibc hands each band's
    memory back to the system, and the page faults for the next band take longer than the arithmetic.
    """
    with suppress(MemoryError):
        bytes(_LARGE_BLOCK_BYTES)


def _cgroup_folders(controller: str) -> Iterator[str]:
    """Yield the folders of this process's cgroup and of all those above it, since each may set a limit.

    `controller` is "cpu" or "memory". loky and psutil would not do: loky reads only the root cgroup, and psutil none.
    """
    for line in _read_text(_CGROUP_MEMBERSHIP_FILE).splitlines():
        _, controllers, group_path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names no controllers
            root = os.path.join(_CGROUP_ROOT, controller if controllers else "")
            names = [name for name in group_path.split("/") if name]
            for depth in range(len(names) + 1):
                yield os.path.join(root, *names[:depth])


def _read_limits(folder: str, *file_names: str) -> list[int]:
    """Return the numbers in these files of a cgroup, skipping missing files. Return [] for no limit ("max" or -1)."""
    words = [word for name in file_names for word in _read_text(os.path.join(folder, name)).split()]
    return list(map(int, words)) if all(word.isdigit() for word in words) else []


def _read_text(path: str) -> str:
    """Return a file's text, or an empty string if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
