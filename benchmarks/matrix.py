"""Every verb, method, type and format beside the plain OpenCV or numpy way: python benchmarks/matrix.py [WORD...]

Prints a Markdown table of the plain way's time over imgops', for whole commands and for calls on arrays.
Only the cases whose title has one of the words are run.
"""

import argparse
import contextlib
import tempfile
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from common import IMGOPS, PYTHON, call_seconds, command_seconds, recompressed, save, scene, side_by_side

import imgops

SIZES = {"64×64": (64, 64), "1080p": (1920, 1080), "8K": (7680, 4320)}
SCRIPT = """
import cv2, numpy as np
def read(name):
    if name.endswith("npy"): return np.load(name)
    return np.stack(cv2.imreadmulti(name, flags=-1)[1]) if {stack} and name[0] == "a" else cv2.imread(name, -1)
a, b = read("a.{extension}"), read("b.{extension}") if {needs_b} else None
x = {plain}
if {output!r} == "npy": np.save("out.npy", x)
elif {stack}: cv2.imwritemulti("out.tif", list(x), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
elif {output!r}: cv2.imwrite("out.{output}", x, [cv2.IMWRITE_TIFF_COMPRESSION, 1] * ({output!r} == "tif"))
"""


class Case(NamedTuple):
    verb: str
    plain: str  # an expression of a and b
    files: str = "png uint8"  # the extension, the type, and perhaps grey, alpha or stack
    options: dict = {}  # noqa: RUF012
    number: float | None = None
    output: str | None = None  # if it is not the inputs' extension; "" for none

    @property
    def title(self):
        flags = [
            f"--{key.replace('_', '-')}" + (f" {value}" if value is not True else "")
            for key, value in self.options.items()
        ]
        return " ".join([self.verb, *([str(self.number)] if self.number else []), *flags]) + f", {self.files}"


ABSDIFF, GREY16 = "cv2.absdiff(a, b)", "tif uint16 grey"
LCN = (
    "(v := a - cv2.GaussianBlur(a.astype(float), (9, 9), 2), s := np.sqrt(cv2.GaussianBlur(v * v, (9, 9), 2)),"
    " np.float32(v / np.maximum(s, s.mean())))[2]"
)
QUANTIZED = {"quant_a": "0.1,3", "quant_b": "0.2,5"}
CASES = [
    *(
        Case("absdiff", ABSDIFF, files)
        for files in ("png uint8", "png uint16", "png uint8 alpha", "jpg uint8", "tif uint8")
    ),
    *(Case("absdiff", ABSDIFF, files) for files in ("tif float32", "bmp uint8", "ppm uint8", "webp uint8")),
    Case("absdiff", "np.abs(a - b)", "npy float16"),
    Case("absdiff", ABSDIFF, options={"verify": True}),
    Case("subtract", "cv2.subtract(a, b)", GREY16),
    Case("subtract", "cv2.subtract(a, b)", "png uint8 alpha"),
    Case("subtract", "cv2.subtract(a, b)", "npy int16"),
    Case("subtract", "np.stack([cv2.subtract(page, b) for page in a])", f"{GREY16} stack"),
    Case("subtract", "cv2.subtract(a, (20, 20, 20, 0))", number=20),
    Case("add", "cv2.add(a, b)"),
    Case(
        "add",
        "np.rint((a - np.float32(3)) + (b - np.float32(5)) * 2 + 3).clip(0, 255).astype('u1')",
        "npy uint8",
        QUANTIZED,
    ),
    Case("add", "1 / (1 + np.exp(-(a + b)))", "npy float32", {"activation": "sigmoid"}),
    Case("multiply", "cv2.multiply(a, b, scale=1 / 255)"),
    Case("multiply", "cv2.multiply(a, b, scale=1 / 65535)", GREY16),
    Case("multiply", "cv2.multiply(a, (0.7, 0.7, 0.7, 0))", "tif uint8", number=0.7),
    Case("multiply", "a * b.any(axis=-1, keepdims=True)", options={"mask": True}),
    Case("divide", "cv2.divide(a, b, dtype=cv2.CV_32F)", GREY16),
    Case("compare", "cv2.compare(a, b, cv2.CMP_GT)", options={"op": "gt"}),
    Case(
        "compare",
        f"cv2.compare({ABSDIFF}.max(axis=-1), 5, cv2.CMP_GT)",
        options={"op": "ne", "tolerance": 5, "reduce": "any"},
    ),
    Case("compare", "cv2.norm(a, b, cv2.NORM_INF)", output=""),
    Case("compare", "cv2.norm(a, b, cv2.NORM_INF)", "tif float32", output=""),
    Case(
        "compare",
        f"np.where({ABSDIFF}.any(axis=-1, keepdims=True), np.uint8([0, 0, 255]), a // 4 + 192)",
        options={"report": "out.html"},
    ),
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
        Case("normalize", f"cv2.normalize(a, None, 1, 0, cv2.NORM_{norm})", "npy float32", {"method": method})
        for method, norm in (("l1", "L1"), ("l2", "L2"), ("max", "INF"))
    ),
    Case(
        "normalize",
        "a / (2 + 1e-4 * cv2.boxFilter(a * a, -1, (5, 5), normalize=False, borderType=0)) ** 0.75",
        "npy float32",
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


def operands(files, pictures):
    _, dtype, *traits = files.split()
    made = []
    for picture in pictures:
        if "alpha" in traits:
            picture = np.dstack([picture, np.full_like(picture[..., 0], 255)])
        elif "grey" in traits:
            picture = picture[..., 1]
        step = np.float32(1 / 255) if "float" in dtype else np.dtype(dtype).type(120 if "16" in dtype else 1)
        made.append(np.ascontiguousarray(picture * step, dtype))
    return [np.stack([made[0]] * 4)[..., None], made[1]] if "stack" in traits else made


def command_lead(case, rounds):
    extension = case.files.split()[0]
    output, flat = extension if case.output is None else case.output, case.options.get("method") == "flatfield"
    second = [] if case.verb == "normalize" else [str(case.number or f"b.{extension}")]
    flags = case.title.partition(", ")[0].split()[1 + bool(case.number) :] + ["--flat", f"b.{extension}"] * flat
    ours = [*IMGOPS, case.verb, f"a.{extension}", *second, *flags, *["-o", f"out.{output}"] * bool(output)]
    needs_b = flat or (bool(second) and not case.number)
    script = SCRIPT.format(
        extension=extension, output=output, plain=case.plain, stack="stack" in case.files, needs_b=needs_b
    )
    seconds = side_by_side(
        {"ours": partial(command_seconds, ours), "plain": partial(command_seconds, [*PYTHON, "-c", script])}, rounds
    )
    return seconds["plain"] / seconds["ours"]


def call_lead(case, a, b, rounds):
    options = {key: value for key, value in case.options.items() if key != "report"}
    options |= (
        {"alpha_channel": "keep"}
        if "alpha" in case.files
        else {"flat": b}
        if options.get("method") == "flatfield"
        else {}
    )
    verb = "verdict" if case.verb == "compare" and "op" not in options else case.verb
    second = [] if verb == "normalize" else [case.number or (b[..., None] if a.ndim == 4 else b)]
    ours = partial(getattr(imgops, verb), a, *second, **options)
    plain = partial(eval, compile(case.plain, "plain", "eval"), {"cv2": cv2, "np": np, "a": a, "b": b})
    seconds = side_by_side({"ours": partial(call_seconds, ours), "plain": partial(call_seconds, plain)}, rounds)
    return seconds["plain"] / seconds["ours"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    cases = [case for case in CASES if not options.words or any(word in case.title for word in options.words)]
    leads = {}
    for size in options.sizes:
        pictures = [picture := scene(1, *SIZES[size]), recompressed(picture)]
        for files in dict.fromkeys(case.files for case in cases):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                a, b = operands(files, pictures)
                save(f"a.{files.split()[0]}", a)
                save(f"b.{files.split()[0]}", b)
                for case in (each for each in cases if each.files == files):
                    leads[case.title, "command", size] = command_lead(case, options.rounds)
                    leads[case.title, "call", size] = call_lead(case, a, b, options.rounds)
    columns = [(way, size) for way in ("command", "call") for size in options.sizes]
    print("| Case | " + " | ".join(f"{way} {size}" for way, size in columns) + " |\n|---|" + "---:|" * len(columns))
    for case in cases:
        print(f"| {case.title} | " + " | ".join(f"{leads[case.title, *column]:.2f}" for column in columns) + " |")


if __name__ == "__main__":
    main()
