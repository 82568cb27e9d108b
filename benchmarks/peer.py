"""The scripts that imgops is timed against, with one thread a core: python peer.py LIBRARY JOB A B OUT."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

library, job = sys.argv[1:3]
a_root, b_root, out_root = map(Path, sys.argv[3:6])

if library == "opencv":
    import cv2

    def read(path, flags=cv2.IMREAD_UNCHANGED):
        return cv2.imread(str(path), flags)

    def work(a, b, out):
        if job == "verdict":
            return cv2.norm(read(a), read(b), cv2.NORM_INF) > 0
        if job == "absdiff":
            cv2.imwrite(str(out), cv2.absdiff(read(a), read(b)))
        elif job == "dark":
            cv2.imwrite(str(out), cv2.subtract(read(a), dark), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
        elif job == "mask":
            mask = read(b.with_suffix(".png"), cv2.IMREAD_COLOR)
            cv2.imwrite(str(out.with_suffix(".png")), cv2.multiply(read(a), mask, scale=1 / 255))
        else:
            cv2.imwrite(str(out), cv2.normalize(read(a), None, 0, 255, cv2.NORM_MINMAX))
        return False

    dark = read(b_root) if job == "dark" else None
    one_thread = cv2.setNumThreads
else:
    import pyvips

    def read(path):
        return pyvips.Image.new_from_file(str(path), access="sequential")

    def work(a, b, out):
        if job == "absdiff":
            (read(a) - read(b)).abs().cast("uchar").pngsave(str(out), compression=1, filter="up")
        else:
            (read(a) - (dark or read(b))).cast("ushort").tiffsave(str(out))
        return False

    dark = read(b_root).copy_memory() if job == "dark" else None
    one_thread = pyvips.concurrency_set

if not a_root.is_dir():
    sys.exit(work(a_root, b_root, out_root))
out_root.mkdir()
one_thread(1)
with ThreadPoolExecutor(os.cpu_count()) as pool:
    differing = list(pool.map(lambda a: work(a, b_root / a.name, out_root / a.name), sorted(a_root.iterdir())))
sys.exit(any(differing))
