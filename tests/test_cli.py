"""The command line's own behaviour: operands, messages, streams and start-up."""

import os
import re
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
from support import IMGOPS, cli, load, noise, same, save, tree
from support_batch import command, fill, records, refused

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


@pytest.fixture
def a():
    save("b.png", noise(seed=1))
    return save("a.png", noise())


@pytest.mark.parametrize(
    ("words", "added"),
    [("-2", -2), ("-1e1", -10), ("-1,0,1", [-1, 0, 1]), ("0 --offset -3", -3), ("--offset=-6/2 -1", -4)],
)
def test_negative_numbers_are_no_options(a, words, added):
    command(f"add a.png {words} --dtype int16 -o out.npy")
    same(load("out.npy"), a + np.int16(added))


@pytest.mark.parametrize(
    ("words", "fragments"),
    [
        ("add nowhere.png 1 -o out.png", ["nowhere.png", "No such file"]),
        ("add a.png small.png -o new/out.png", ["14×10", "3×2"]),
        ("add a.png 1/0 -o out.png", ["1/0", "zero"]),
        ("add a.png 1 --scale big -o out.png", ["--scale big"]),
        ("add a.png 1 --scael 2 -o out.png", ["--scael", "--scale"]),
        ("add a.png 1", ["-o"]),
        ("add a.png -o out.png", ["two operands"]),
        ("add a.png 1 -o out", ["extension"]),
        ("add a.png 1 -o out.png --format tif", ["--format"]),
        ("add a.png 1 -o a.png/out.png", ["a.png/out.png", "cannot be written"]),
        ("add a.png 1 -o b.png", ["--overwrite"]),
        ("add a.png 1 -f -o a.png", ["input"]),
        ("add - - -o out.png", ["one operand"]),
        ("add a.png b.png -o out.png --include *.png", ["--include", "folder"]),
        ("add a.png b.png -o out.png --unpaired allow-added", ["allow-added", "fail, skip"]),
        ("multiply a.png 2 --mask -o out.png", ["--mask", "number"]),
        ("compare a.png b.png --reduce any", ["--reduce", "--op"]),
        ("compare a.png b.png --skip-existing", ["--skip-existing"]),
        ("compare a.png b.png -o out.tif", ["PNG"]),
        ("compare a.png b.png --ignore small.png", ["--ignore", "small.png"]),
        ("normalize a.png --sigma 2 -o out.png", ["--sigma", "lcn"]),
        ("add a.png small.png --dry-run", ["small.png"]),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(a, words, fragments):
    save("small.png", noise((2, 3)))
    refused(words, *fragments)


def test_clipping_is_told_once_unless_accepted(a):
    [line] = command("add a.png 200 -o out.png").stderr.splitlines()
    assert f" {np.sum(a > 55)} samples" in line and "--dtype" in line
    assert command("add a.png 200 -f -o out.png --overflow wrap").stderr == ""


def test_json(a):
    [record] = records("normalize a.png --per-channel --verify -o out.tif")
    low, high = a.min(axis=(0, 1)).tolist(), a.max(axis=(0, 1)).tolist()
    assert record == {
        "a": "a.png",
        "b": None,
        "output": "out.tif",
        "status": "ok",
        "verified": True,
        "shape": [10, 14, 3],
        "dtype": "uint8",
        "clipped": 0,
        "low": low,
        "high": high,
    }


def test_pipes_carry_only_the_picture(a):
    done = cli("subtract - b.png --verify -o -", input=tree()["a.png"])
    same(imagecodecs.png_decode(done.stdout), (a.astype(int) - load("b.png")).clip(0).astype("uint8"))
    assert "verified" in done.stderr
    assert "empty" in cli("add - 1 -o out.png", code=2).stderr
    same(imagecodecs.tiff_decode(cli("add a.png 0 --dtype float32 -o -").stdout), np.float32(a))


@posix
def test_process_substitution(a):
    assert (
        subprocess.run(["bash", "-c", '"$@" compare <(cat a.png) a.png', "-", *IMGOPS], capture_output=True).returncode
        == 0
    )


@posix
@pytest.mark.parametrize("words", ["compare a.png a.png", "add a.png 1 -o -", "--help"])
def test_a_closed_standard_output_is_an_error(a, words):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*IMGOPS, *words.split()], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 2 and "Traceback" not in done.stderr


@posix
def test_a_file_name_cannot_forge_output():
    message = cli("info", "x\n\x1b[2Kequal\udcff.png", code=2).stderr
    assert message.count("\n") == 1 and "\x1b" not in message


@posix
def test_replacing_keeps_the_mode_and_writes_through_a_link(a):
    os.chmod("b.png", 0o640)
    os.symlink("b.png", "link.png")
    command("add a.png 0 -f -o link.png")
    same(load("b.png"), a)
    assert os.path.islink("link.png") and os.stat("b.png").st_mode & 0o777 == 0o640
    os.mkfifo("pipe.png")
    assert "no regular file" in command("add a.png 0 -f -o pipe.png", code=2).stderr


def test_info(a):
    save("deep.tif", np.uint16([[3, 900]]), resolution=(300, 300))
    lines = command("info deep.tif").lines
    assert lines[0] == "deep.tif: TIFF, 2×1, grey, uint16, range 3 to 900" and "  dpi: 300.0, 300.0" in lines
    [shared] = records("info a.png b.png --shared")
    assert (shared["a"], shared["mean"]) == ("a.png b.png", pytest.approx(np.mean([a, load("b.png")])))
    assert [(each["status"], each.get("shape")) for each in records("info a.png none.png", code=2)] == [
        ("ok", [10, 14, 3]),
        ("error", None),
    ]


def test_completion():
    words = {"_IMGOPS_COMPLETE": "bash_complete", "COMP_WORDS": "imgops add --rounding e", "COMP_CWORD": "3"}
    assert cli("", env=os.environ | words).text.split() == ["plain,even"]


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        ("--help", {"numpy"}),
        ("compare a.png a.png", {"numpy"}),
        ("compare . . -j 2", {"numpy"}),
        (
            "absdiff a.png b.png -o out.png",
            {"tifffile", "cv2", "PIL", "dask", "distributed", "jinja2", "multiprocessing"},
        ),
    ],
)
def test_only_what_a_command_needs_is_imported(a, words, unwanted):
    script = "import sys; from imgops.cli.main import run; code = run(sys.argv[1:]); print(code, *sys.modules)"
    code, *modules = (
        subprocess.run([sys.executable, "-c", script, *words.split()], capture_output=True, text=True)
        .stdout.splitlines()[-1]
        .split()
    )
    assert code == "0" and "click" in modules and not unwanted & set(modules)


@posix
def test_progress_shows_on_a_terminal_only():
    import fcntl
    import pty
    import struct
    import termios

    fill("in", "a.png b.png c.png d.png")
    leader, follower = pty.openpty()
    fcntl.ioctl(follower, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 100, 0, 0))
    script = """
import time
from imgops.batch import jobs
from imgops.cli.main import main
jobs.write_job = lambda batch, job, write=jobs.write_job: time.sleep(0.15) or write(batch, job)
main()
"""
    slowly = [sys.executable, "-c", script, "add", "in", "0", "-fj1", "-o", "out"]
    subprocess.run(slowly, stdout=subprocess.DEVNULL, stderr=follower, check=True)
    os.set_blocking(leader, False)
    assert re.search(r"\d/4 .*file/s.* left", os.read(leader, 1 << 16).decode())
    assert subprocess.run(slowly, capture_output=True).stderr == b""


def test_only_imgops_own_messages_reach_standard_error(a):
    script = """
import logging, os, sys, warnings
from imgops.cli import execute, main
def noisy(*arguments):
    warnings.warn("a warning"), logging.error("a log line"), os.write(2, b"a native print")
    return real(*arguments)
real, execute.execute = execute.execute, noisy
main.main()
"""
    done = subprocess.run([sys.executable, "-c", script, "compare", "a.png", "c.png"], capture_output=True, text=True)
    assert done.stderr == "imgops: c.png: cannot be read: No such file or directory\n"
