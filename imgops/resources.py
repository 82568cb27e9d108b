"""How many cores and how much memory this process may use, in a container too."""

import os
from functools import cache


def _control_group(name: str) -> list[str]:
    try:
        with open(f"/sys/fs/cgroup/{name}", encoding="ascii") as file:
            return file.read().split()
    except OSError:
        return ["max"]


@cache
def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _control_group("cpu.max")
    return cores if quota[0] == "max" else min(cores, -(-int(quota[0]) // int(quota[1])))


def free_memory() -> int:
    import psutil

    free, limit = psutil.virtual_memory().available, _control_group("memory.max")[0]
    return free if limit == "max" else min(free, int(limit))
