"""Every verb, method, metric, type and format beside the plain way: python benchmarks/matrix.py [WORD...]

Prints a Markdown table of the plain way's time over imgops', for whole commands and for calls on arrays.
Only the cases whose title has one of the words are run.
"""

import argparse
import contextlib
import re
import tempfile
from functools import partial

import ml_dtypes
import numpy as np
from common import (
    IMGOPS,
    PYTHON,
    add_timing_options,
    call_seconds,
    command_seconds,
    recompressed,
    save,
    scene,
    side_by_side,
)
from matrix_cases import CASES, FORMATS, LIBRARIES

import imgops

SIZES = {"64": (64, 64), "1080p": (1920, 1080), "8K": (7680, 4320)}
WAYS = ("command", "call")
STACKS = {"stack": (5,), "hyperstack": (2, 3, 2)}  # the axes before A's rows


def with_imports(code):
    named = [library for library in LIBRARIES if f"{library}." in code]
    return f"import {', '.join(['numpy as np', *named])}\n{code}"


def file_name(stem, kind):
    return f"{stem}.{FORMATS[kind].extension or kind}"


def operands(files, pictures):
    kind, dtype, *traits = files.split()
    a, b = pictures
    if "alpha" in traits:
        a, b = (np.dstack([each, np.full_like(each[..., 0], 255)]) for each in pictures)
    a = a[..., 1] if "grey" in traits else a
    b = b[..., 1] if "grey" in traits or "matte" in traits else b
    b = b[::2, ::2] if "half" in traits else b
    if "moved" in traits:  # by 5.5 columns and 3 rows
        b = np.roll(b, (3, 5), (0, 1)) // 2 + np.roll(b, (3, 6), (0, 1)) // 2
    step = np.float32(1 / 255) if "float" in dtype else np.dtype(dtype).type(120 if "16" in dtype else 1)
    a, b = (np.ascontiguousarray(each * step, getattr(ml_dtypes, dtype, dtype)) for each in (a, b))
    if outer := STACKS.get(kind):
        a = np.stack([np.roll(a, page, axis=1) for page in range(np.prod(outer))]).reshape(*outer, *a.shape)
    return a, b


def write_operands(kind, a, b):
    for stem, x in (("a", a), ("b", b)):
        if kind in ("png", "jpg") or (kind in STACKS and stem == "b"):
            save(file_name(stem, kind), x)
        else:
            exec(with_imports(FORMATS[kind].write), {"name": file_name(stem, kind), "x": x})


def plain_script(case, output):
    kind, dtype = case.files.split()[:2]
    read = FORMATS[kind].read.replace("DTYPE", "ml_dtypes.bfloat16" if dtype == "bfloat16" else f"np.{dtype}")
    used = [stem for stem in "ab" if re.search(rf"\b{stem}\b", case.plain)]
    lines = [f"name = {file_name(stem, kind)!r}; {stem} = {read}" for stem in used] + [f"x = {case.plain}"]
    if output:
        lines.append(f"name = {file_name('out', output)!r}; {FORMATS[output].write}")
    return with_imports("\n".join(lines))


def arguments(case, a, b):
    """The operands that the verb takes: positional ones, and those that options name."""
    if case.options.get("method") == "flatfield":
        return [a], {"flat": b}
    if case.verb in ("normalize", "combine"):
        return [a], {}
    if case.verb == "calc":
        return [case.argument, {"a": a, "b": b}], {}
    return [a, case.argument or b], {}


def command_lead(case, options):
    kind = case.files.split()[0]
    output = (FORMATS[kind].result or kind) if case.output is None else case.output
    given, named = arguments(case, file_name("a", kind), file_name("b", kind))
    if case.verb == "calc":
        given = [given[0], *(f"{name}={file}" for name, file in given[1].items())]
    ours = [*IMGOPS, case.verb, *map(str, given), *case.flags, *(f"--{key}={file}" for key, file in named.items())]
    ours += ["-o", file_name("out", output)] if output else []
    commands = {"ours": ours, "plain": [*PYTHON, "-c", plain_script(case, output)]}
    timers = {name: partial(command_seconds, command, options.cpu) for name, command in commands.items()}
    seconds = side_by_side(timers, options.rounds)
    return seconds["plain"] / seconds["ours"]


def call_lead(case, a, b, options):
    if "along" in case.options:  # an array's axes have no names
        return None
    exec(with_imports(f"def plain(): return {case.plain}"), scope := {"a": a, "b": b})
    if case.files.split()[0] in STACKS or "matte" in case.files:
        a, b = (a if "matte" in case.files else a[..., None]), b[..., None]
    given, keywords = arguments(case, list(a) if case.verb == "combine" else a, b)
    keywords |= {key: value for key, value in case.options.items() if key not in ("report", "raw")}
    if "alpha" in case.files:
        keywords["alpha_channel"] = "keep"
    verb = "verdict" if case.verb == "compare" and "op" not in keywords else case.verb
    calls = {"ours": partial(getattr(imgops, verb), *given, **keywords), "plain": scope["plain"]}
    seconds = side_by_side({name: partial(call_seconds, call) for name, call in calls.items()}, options.rounds)
    return seconds["plain"] / seconds["ours"]


def leads(case, pictures, options):
    """The case's lead for each way and size."""
    found = {}
    for size in options.sizes:
        a, b = operands(case.files, pictures[size])
        if "command" in options.ways:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                write_operands(case.files.split()[0], a, b)
                found["command", size] = command_lead(case, options)
        if "call" in options.ways:
            found["call", size] = call_lead(case, a, b, options)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    add_timing_options(parser)
    options = parser.parse_args()
    pictures = {size: (picture := scene(1, *SIZES[size]), recompressed(picture)) for size in options.sizes}
    columns = [(way, size) for way in options.ways for size in options.sizes]
    print("| Case | " + " | ".join(f"{way} {size}" for way, size in columns) + " |\n|---|" + "---:|" * len(columns))
    for case in CASES:
        if not options.words or any(word in case.title for word in options.words):
            with np.errstate(all="ignore"):
                found = leads(case, pictures, options)
            cells = [f"{found[column]:.2f}" if found[column] else "" for column in columns]
            print(f"| {case.title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
