"""The scripts that imgops is timed against, with one thread a core: python peer.py LIBRARY JOB A B OUT."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

library, job = sys.argv[1:3]
a_root, b_root, out_root = map(Path, sys.argv[3:6])


class OpenCV:
    """Each job takes the paths of A, B and the output. A verdict says whether the pair failed."""

    def __init__(self):
        self.use_threads = cv2.setNumThreads
        self.dark_frame = self.read(b_root) if job == "dark" else None

    def read(self, path):
        return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)

    def write(self, path, picture):
        cv2.imwrite(str(path), picture, [cv2.IMWRITE_TIFF_COMPRESSION, 1] if path.suffix == ".tif" else [])

    def verdict(self, a, b, out):
        if a.read_bytes() == b.read_bytes():
            return False
        return cv2.norm(self.read(a), self.read(b), cv2.NORM_INF) > 0

    def ssim(self, a, b, out):
        def local_mean(samples):
            return cv2.GaussianBlur(samples, (11, 11), 1.5)

        x, y = np.float32(self.read(a)), np.float32(self.read(b))
        mean_x, mean_y = local_mean(x), local_mean(y)
        product, squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        covariance, variances = local_mean(x * y) - product, local_mean(x * x + y * y) - squares
        c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
        scores = (2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))
        return scores[5:-5, 5:-5].mean() < 0.5

    def absdiff(self, a, b, out):
        self.write(out, cv2.absdiff(self.read(a), self.read(b)))

    def dark(self, a, b, out):
        self.write(out, cv2.subtract(self.read(a), self.dark_frame))

    def mask(self, a, b, out):
        weights = cv2.imread(str(b.with_suffix(".png")), cv2.IMREAD_COLOR)
        self.write(out.with_suffix(".png"), cv2.multiply(self.read(a), weights, scale=1 / 255))

    def normalize(self, a, b, out):
        self.write(out, cv2.normalize(self.read(a), None, 0, 255, cv2.NORM_MINMAX))

    def ndvi(self, a, b, out):
        nir, red = self.read(a), self.read(b)
        self.write(out, cv2.divide(cv2.subtract(nir, red, dtype=cv2.CV_32F), cv2.add(nir, red, dtype=cv2.CV_32F)))

    def median(self, pool):
        """Sorting a few rows of all the frames at a time takes a third of np.median's time."""
        frames, rows = list(pool.map(self.read, sorted(a_root.iterdir()))), 8

        def median_from(top):
            samples = np.stack([frame[top : top + rows] for frame in frames], axis=-1)
            samples.sort()
            return samples[..., len(frames) // 2].copy()

        self.write(out_root, np.vstack(list(pool.map(median_from, range(0, len(frames[0]), rows)))))


class Vips:
    def __init__(self):
        self.use_threads = pyvips.concurrency_set
        self.dark_frame = self.read(b_root).copy_memory() if job == "dark" else None

    def read(self, path):
        return pyvips.Image.new_from_file(str(path), access="sequential")

    def absdiff(self, a, b, out):
        (self.read(a) - self.read(b)).abs().cast("uchar").pngsave(str(out), compression=1, filter="up")

    def dark(self, a, b, out):
        (self.read(a) - self.dark_frame).cast("ushort").tiffsave(str(out))

    def ndvi(self, a, b, out):
        nir, red = self.read(a), self.read(b)
        ((nir - red) / (nir + red)).tiffsave(str(out))


if library == "opencv":
    import cv2
    import numpy as np

    peer = OpenCV()
else:
    import pyvips

    peer = Vips()

work = getattr(peer, job)
if not a_root.is_dir():
    sys.exit(work(a_root, b_root, out_root))
peer.use_threads(1)
with ThreadPoolExecutor(os.cpu_count()) as pool:
    if job == "median":
        sys.exit(work(pool))
    out_root.mkdir()
    failed = list(pool.map(lambda a: work(a, b_root / a.name, out_root / a.name), sorted(a_root.iterdir())))
sys.exit(any(failed))
