"""Whether two paths lead to the same file or folder."""

import os

Identity = tuple[int, int] | str


def identity(path: str) -> Identity | None:
    """The device and inode, which no path or link can disguise; None if nothing is there."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if not status.st_ino:  # some of Windows' network and virtual drives have no inodes
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino
