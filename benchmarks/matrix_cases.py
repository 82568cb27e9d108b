"""The cases of matrix.py, and how the plain scripts read and write each format."""

from typing import NamedTuple


class Format(NamedTuple):
    read: str  # an expression of `name`
    write: str  # a statement of `name` and `x`
    result: str | None = None  # the format of a result, if this one is only read
    extension: str | None = None  # if it is not the format's name


OPENCV = Format("cv2.imread(name, -1)", "cv2.imwrite(name, x)")
PLAIN_TIFF = "[cv2.IMWRITE_TIFF_COMPRESSION, 1]"
FORMATS = {
    **dict.fromkeys(("png", "jpg", "bmp", "ppm", "webp"), OPENCV),
    "tif": OPENCV._replace(write=f"cv2.imwrite(name, x, {PLAIN_TIFF})"),
    "stack": Format("tifffile.imread(name)", "tifffile.imwrite(name, x, photometric='minisblack')", extension="tif"),
    "hyperstack": Format(
        "tifffile.imread(name)",
        "tifffile.imwrite(name, x, imagej=True, metadata={'axes': 'TZCYX' if x.ndim == 5 else 'TCYX'})",
        extension="tif",
    ),
    "npy": Format("np.load(name)", "np.save(name, x)"),
    "bin": Format("np.fromfile(name, DTYPE)", "x.tofile(name)"),
    "npz": Format("np.load(name)['x']", "np.savez(name, x=x)", "npy"),
    "safetensors": Format(
        "safetensors.numpy.load_file(name)['x']", "safetensors.numpy.save_file({'x': x}, name)", "npy"
    ),
    "exr": Format(
        "OpenEXR.File(name).channels()['RGB'].pixels",
        "OpenEXR.File({'compression': OpenEXR.ZIP_COMPRESSION}, {'RGB': x}).write(name)",
    ),
    "fits": Format("astropy.io.fits.getdata(name)", "astropy.io.fits.writeto(name, x)"),
    "jp2": OPENCV._replace(result="tif"),
    "avif": Format("imagecodecs.imread(name)", "imagecodecs.imwrite(name, x, level=80, speed=10)", "npy"),
    "jxl": Format("imagecodecs.imread(name)", "imagecodecs.imwrite(name, x, level=90, effort=3)", "npy"),
    "heic": Format(
        "np.asarray(pillow_heif.open_heif(name))",
        "pillow_heif.encode('RGB', x.shape[1::-1], x.tobytes(), name, enc_params={'preset': 'ultrafast'})",
        "npy",
    ),
}
# A script imports those of these that it names.
LIBRARIES = ("cv2", "tifffile", "safetensors.numpy", "OpenEXR", "astropy.io.fits", "imagecodecs", "pillow_heif")
LIBRARIES += ("ml_dtypes", "skimage.metrics")


class Case(NamedTuple):
    verb: str
    plain: str  # an expression of a and b
    files: str = "png uint8"  # the format, the type, and perhaps grey, alpha, or for B matte (grey), half or moved
    options: dict = {}  # noqa: RUF012
    argument: float | str | None = None  # a number in place of B, or calc's formula
    output: str | None = None  # the result's format, if it is not the inputs'; "" for none

    @property
    def flags(self):
        flags = []
        for key, value in self.options.items():
            flags += [f"--{key.replace('_', '-')}"] + ([] if value is True else [str(value)])
        return flags

    @property
    def title(self):
        return " ".join([self.verb, *([str(self.argument)] if self.argument else []), *self.flags]) + f", {self.files}"


ABSDIFF, GREY16, FLOATS = "cv2.absdiff(a, b)", "tif uint16 grey", "npy float32"
STACK, HYPERSTACK = "stack uint16 grey", "hyperstack uint16 grey"
SATURATED = "np.maximum(a, b) - b"
LCN = (
    "(v := a - cv2.GaussianBlur(a.astype(float), (9, 9), 2), s := np.sqrt(cv2.GaussianBlur(v * v, (9, 9), 2)),"
    " np.float32(v / np.maximum(s, s.mean())))[2]"
)
SSIM = (
    "skimage.metrics.structural_similarity(a, b, channel_axis=-1, gaussian_weights=True, use_sample_covariance=False)"
)
METRICS = {
    "sqnr": "10 * np.log10(np.square(a).sum(dtype=float) / np.square(a - b).sum(dtype=float))",
    "cosine": "(a * b).sum(dtype=float) / np.sqrt(np.square(a).sum(dtype=float) * np.square(b).sum(dtype=float))",
    "ulp": "np.abs(a.view('i4').astype('i8') - b.view('i4')).max()",
}

FORMAT_CASES = [
    *(
        Case("absdiff", ABSDIFF, files)
        for files in ("png uint8", "png uint16", "png uint8 alpha", "jpg uint8", "tif uint8", "tif float32")
    ),
    *(Case("absdiff", ABSDIFF, f"{name} uint8") for name in ("bmp", "ppm", "webp", "jp2")),
    *(Case("absdiff", "np.maximum(a, b) - np.minimum(a, b)", f"{name} uint8") for name in ("avif", "jxl", "heic")),
    *(
        Case("absdiff", "np.abs(a - b)", files)
        for files in ("npy float16", "npz float32", "safetensors float32", "exr float16", "fits float32 grey")
    ),
    *(Case("absdiff", "np.abs(a - b)", f"bin {dtype}", {"raw": dtype}) for dtype in ("float32", "bfloat16")),
    *(Case("subtract", SATURATED, files) for files in ("fits uint16 grey", STACK, HYPERSTACK)),
]
ARITHMETIC_CASES = [
    Case("absdiff", ABSDIFF, options={"verify": True}),
    *(Case("subtract", "cv2.subtract(a, b)", files) for files in (GREY16, "png uint8 alpha", "npy int16")),
    Case("subtract", "cv2.subtract(a, (20, 20, 20, 0))", argument=20),
    Case("add", "cv2.add(a, b)"),
    Case(
        "add",
        "np.rint((a - np.float32(3)) + (b - np.float32(5)) * 2 + 3).clip(0, 255).astype('u1')",
        "npy uint8",
        {"quant_a": "0.1,3", "quant_b": "0.2,5"},
    ),
    Case("add", "1 / (1 + np.exp(-(a + b)))", FLOATS, {"activation": "sigmoid"}),
    Case("multiply", "cv2.multiply(a, b, scale=1 / 255)"),
    Case("multiply", "cv2.multiply(a, b, scale=1 / 65535)", GREY16),
    Case("multiply", "cv2.multiply(a, (0.7, 0.7, 0.7, 0))", "tif uint8", argument=0.7),
    Case("multiply", "a * b.any(axis=-1, keepdims=True)", options={"mask": True}),
    Case("multiply", "np.dstack([a, b])", "png uint8 matte", {"to_alpha": True}),
    Case("divide", "cv2.divide(a, b, dtype=cv2.CV_32F)", GREY16),
    Case("calc", "(np.float32(a) - b) / (np.float32(a) + b)", GREY16, argument="(a-b)/(a+b)"),
    Case("calc", f"np.where({ABSDIFF} > 5, a, 0)", argument="where(abs(a-b)>5,a,0)"),
    Case("calc", "np.sqrt(a * a + b * b)", FLOATS, argument="sqrt(a*a+b*b)"),
]
COMBINE_CASES = [
    Case("combine", "a.mean(axis=0, dtype=np.float32)", STACK, {"method": "mean"}),
    Case("combine", "np.median(a, axis=0).astype(np.float32)", STACK, {"method": "median"}),
    Case("combine", "a.max(axis=0)", STACK, {"method": "max"}),
    Case("combine", "a.max(axis=1)", HYPERSTACK, {"method": "max", "along": "z"}),
]
COMPARE_CASES = [
    Case("compare", "cv2.compare(a, b, cv2.CMP_GT)", options={"op": "gt"}),
    Case(
        "compare",
        f"cv2.compare({ABSDIFF}.max(axis=-1), 5, cv2.CMP_GT)",
        options={"op": "ne", "tolerance": 5, "reduce": "any"},
    ),
    *(Case("compare", "cv2.norm(a, b, cv2.NORM_INF)", files, output="") for files in ("png uint8", "tif float32")),
    Case(
        "compare",
        f"np.where({ABSDIFF}.any(axis=-1, keepdims=True), np.uint8([0, 0, 255]), a // 4 + 192)",
        options={"report": "out.html"},
    ),
    Case("compare", SSIM, options={"metrics": "ssim"}, output=""),
    *(Case("compare", plain, FLOATS, {"metrics": metric}, output="") for metric, plain in METRICS.items()),
]
NORMALIZE_CASES = [
    Case("normalize", "cv2.normalize(a, None, 0, 255, cv2.NORM_MINMAX)"),
    Case("normalize", "cv2.normalize(a, None, 0, 65535, cv2.NORM_MINMAX)", GREY16),
    Case("normalize", "cv2.normalize(a, None, 0, 1, cv2.NORM_MINMAX)", "tif float32"),
    Case(
        "normalize",
        "np.interp(a, np.percentile(a, [1, 99]), [0, 255]).round().astype('u1')",
        GREY16,
        {"percentile": "1,99", "dtype": "uint8"},
    ),
    Case("normalize", "(a - np.float32(a.mean())) / np.float32(a.std())", options={"method": "zscore"}, output="npy"),
    *(
        Case("normalize", f"cv2.normalize(a, None, 1, 0, cv2.NORM_{norm})", FLOATS, {"method": method})
        for method, norm in (("l1", "L1"), ("l2", "L2"), ("max", "INF"))
    ),
    Case(
        "normalize",
        "a / (2 + 1e-4 * cv2.boxFilter(a * a, -1, (5, 5), normalize=False, borderType=0)) ** 0.75",
        FLOATS,
        {"method": "lrn", "region": "within"},
    ),
    Case("normalize", LCN, GREY16, {"method": "lcn"}),
    Case(
        "normalize",
        "np.rint(a / np.maximum(b, 1) * b.mean()).clip(0, 65535).astype('u2')",
        GREY16,
        {"method": "flatfield"},
    ),
]
GREY_A, GREY_B = (f"cv2.cvtColor({name}, cv2.COLOR_RGB2GRAY)" for name in "ab")
RESIZED = "cv2.absdiff(a, cv2.resize(b, a.shape[1::-1], interpolation=cv2.INTER_{}))"
ALIGNED = (
    f"(p := np.float32({GREY_A}), q := np.float32({GREY_B}), (d := cv2.phaseCorrelate(p, q)[0]),"
    " m := cv2.findTransformECC(p, q, np.float32([[1, 0, d[0]], [0, 1, d[1]]]), cv2.MOTION_EUCLIDEAN,"
    " (3, 30, 1e-4))[1],"
    " cv2.absdiff(a, cv2.warpAffine(b, m, a.shape[1::-1], flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)))[-1]"
)
LINING_UP_CASES = [
    Case("absdiff", "cv2.absdiff(a[8:-8, 8:-8], b[8:-8, 8:-8])", options={"crop": 8}),
    Case("absdiff", f"cv2.absdiff({GREY_A}, {GREY_B})", options={"gray": True}),
    Case("absdiff", "cv2.absdiff(a[: len(b), : b.shape[1]], b)", "png uint8 half", {"fit": "overlap"}),
    Case("absdiff", RESIZED.format("CUBIC"), "png uint8 half", {"fit": "resize"}),
    Case("absdiff", RESIZED.format("NEAREST_EXACT"), "png uint8 half", {"fit": "nearest"}),
    Case("absdiff", ALIGNED, "png uint8 moved", {"align": "rigid"}),
    Case(
        "absdiff",
        "cv2.absdiff(a, cv2.multiply(b, (*np.median(a, (0, 1)) / np.median(b, (0, 1)), 0)))",
        options={"match": "gain"},
    ),
    Case(
        "compare",
        "cv2.PSNR(*(cv2.transform(np.float32(x), np.float32([[0.2568, 0.5041, 0.0979]])) for x in (a, b)))",
        options={"luma": True},
        output="",
    ),
    Case(
        "compare",
        f"cv2.connectedComponentsWithStats(cv2.inRange({ABSDIFF}, (0, 0, 0), (8, 8, 8)) ^ 255)[2]",
        options={"tolerance": 8, "regions": True},
        output="",
    ),
]
CASES = FORMAT_CASES + ARITHMETIC_CASES + COMBINE_CASES + COMPARE_CASES + NORMALIZE_CASES + LINING_UP_CASES
