"""How fast imgops' own libraries can do each job of commands.py: python floor.py JOB A B OUT

It has no options, checks or metadata, and reads only the files that workloads.py draws. So it is no peer: the time that
imgops takes beyond it is all that better code could save.
"""

import os
import sys
from functools import cache
from importlib import import_module

os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np

job, a_root, b_root, out_root = sys.argv[1:5]
CORES = os.cpu_count()
bytes(31 << 20)  # as in imgops, this makes glibc keep freed memory
library = cache(import_module)


def read_bytes(path):
    with open(path, "rb", buffering=0) as file:
        return file.read()


def write_bytes(path, data):
    with open(path, "wb", buffering=0) as file:
        file.write(data)


def read_png(path):
    data = read_bytes(path)
    width, height, is_rgb = int.from_bytes(data[16:20]), int.from_bytes(data[20:24]), data[25]
    return library("kornia_rs").io.decode_image_png_u8(data, (height, width), "rgb" if is_rgb else "mono")


def write_png(path, image):
    write_bytes(path, library("kornia_rs").image.Image.from_numpy(image).encode("png", compress_level=1))


def read_frame(path):
    """A TIFF's bytes, and a view of its samples, which OpenCV puts first."""
    data = np.fromfile(path, np.uint8)
    return data, data[8 : 8 + 2 * 1392 * 1040].view(np.uint16)


def on_every_core(work, items):
    """Fork a process for each core, and return whether `work` gave true for any item."""
    for core in range(CORES):
        if os.fork() == 0:
            share = items[core * len(items) // CORES : (core + 1) * len(items) // CORES]
            os._exit(int(sum(bool(work(item)) for item in share) > 0))
    return sum(os.wait()[1] for _ in range(CORES)) > 0


def shared_array(shape, dtype):
    return np.ndarray(shape, dtype, library("mmap").mmap(-1, int(np.prod(shape)) * np.dtype(dtype).itemsize))


# The jobs of one file or pair. A verdict returns whether the pair fails.


def absdiff(a, b, out):
    first, second = read_png(a), read_png(b)
    write_png(out, np.maximum(first, second) - np.minimum(first, second))


def verdict(a, b, out):
    return read_bytes(a) != read_bytes(b) and not np.array_equal(read_png(a), read_png(b))


def ssim(a, b, out):
    taps = np.exp(-(np.arange(-5, 6) ** 2) / 4.5)
    taps = tuple((taps / taps.sum()).tolist())
    blur = library("imgops.ops.windows").sum_whole_windows
    first, second = (np.moveaxis(read_png(path), -1, 0).copy() for path in (a, b))
    scores = []
    for top in range(0, first.shape[1] - 10, 128):
        x, y = (planes[:, top : top + 138].astype(np.float32) for planes in (first, second))
        plus, minus = x + y, x - y
        plus_mean, minus_mean = blur(plus, taps) ** 2, blur(minus, taps) ** 2
        plus_variance = blur(plus * plus, taps) - plus_mean + 117.045
        minus_variance = blur(minus * minus, taps) - minus_mean
        plus_mean += 13.005
        numerator = (plus_mean - minus_mean) * (plus_variance - minus_variance)
        scores.append((numerator / ((plus_mean + minus_mean) * (plus_variance + minus_variance))).mean())
    return np.mean(scores) < 0.5


def mask(a, b, out):
    product = library("simplejpeg").decode_jpeg(read_bytes(a)).astype(np.uint16)
    product *= library("kornia_rs").imgproc.rgb_from_gray(read_png(b.replace(".jpg", ".png")))
    product += 127
    product //= 255
    write_png(out.replace(".jpg", ".png"), product.astype(np.uint8))


def normalize(a, b, out):
    photo = library("simplejpeg").decode_jpeg(read_bytes(a))
    table = np.interp(np.arange(256), [photo.min(), photo.max()], [0, 255]).round().astype(np.uint8)
    library("stringzilla").translate(photo.ravel().data, table.tobytes(), inplace=True)
    write_bytes(out, library("simplejpeg").encode_jpeg(photo, 95, colorsubsampling="420"))


def dark(a, b, out):
    data, light = read_frame(a)
    np.maximum(light, DARK, out=light)
    light -= DARK
    write_bytes(out, data)


# The jobs with one result, which the cores share.


def large_absdiff():
    """Each process decodes one file, and then each compresses a share of the rows, to a stream of its own."""
    data = read_bytes(a_root)[:24]
    images = shared_array((2, int.from_bytes(data[20:24]), int.from_bytes(data[16:20]), 3), np.uint8)
    library("kornia_rs")
    on_every_core(lambda side: np.copyto(images[side], read_png((a_root, b_root)[side])), range(2))

    def write_share(core):
        first, second = np.array_split(images, CORES, axis=1)[core]
        write_png(f"{out_root}.{core}", np.maximum(first, second) - np.minimum(first, second))

    on_every_core(write_share, range(CORES))


def median():
    files = [os.open(entry.path, os.O_RDONLY) for entry in os.scandir(a_root)]
    calls, (_, middle) = library("imgops.pipeline.frames.reducers")._network_calls(len(files))
    result = shared_array((20, 1392 * 52), np.uint16)
    rows = list(np.empty((2 * len(files) + 1, result.shape[1]), np.uint16))

    def reduce_strip(strip):
        for file, row in zip(files, rows, strict=False):
            os.preadv(file, [row], 8 + strip * row.nbytes)
        for function, first, second, out in calls:
            function(rows[first], rows[second], out=rows[out])
        result[strip] = rows[middle]

    on_every_core(reduce_strip, range(len(result)))
    write_bytes(out_root, result)


def ndvi():
    pages = [library("tifffile").TiffFile(path).pages.first for path in (a_root, b_root)]
    out = os.open(out_root, os.O_WRONLY | os.O_CREAT)

    def compute_tile(tile):
        pieces = [os.pread(p.parent.filehandle.fileno(), p.databytecounts[tile], p.dataoffsets[tile]) for p in pages]
        nir, red = (page.decode(piece, tile)[0].astype(np.float32) for page, piece in zip(pages, pieces, strict=True))
        ratio = (nir - red) / (nir + red)
        os.pwrite(out, ratio, tile * ratio.nbytes)

    on_every_core(compute_tile, range(len(pages[0].dataoffsets)))


if job in ("median", "ndvi"):
    globals()[job]()
elif os.path.isfile(a_root):
    large_absdiff() if os.path.getsize(a_root) > 2 << 20 else absdiff(a_root, b_root, out_root)
else:
    DARK = read_frame(b_root)[1] if job == "dark" else None
    os.mkdir(out_root)
    do_one, names = globals()[job], sorted(os.listdir(a_root))
    os._exit(on_every_core(lambda name: do_one(f"{a_root}/{name}", f"{b_root}/{name}", f"{out_root}/{name}"), names))
os._exit(0)
