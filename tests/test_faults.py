"""Real faults in mid-batch: each leaves only whole outputs and no worker, and is never a success."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import IMGOPS, cli, load, noise, records, same, save, tree

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
FILES = 300


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def batch():
    """A batch that is under way, and its workers."""
    expected = save("in/0.png", noise((600, 600, 3)) // 2) + 1
    for number in range(1, FILES):
        os.link("in/0.png", f"in/{number}.png")
    process = subprocess.Popen(
        [*IMGOPS, "add", "in", "1", "-o", "out", "-j", "2"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: len(list(Path("out").glob("*.png"))) > 3)
    workers = psutil.Process(process.pid).children(recursive=True)
    yield process, workers
    wait_for(lambda: all(map(is_gone, workers)))
    outputs = tree("out")
    assert len(set(outputs.values())) == 1 and set(outputs) <= set(os.listdir("in"))
    same(load(f"out/{min(outputs)}"), expected)


@pytest.mark.parametrize(
    ("send", "number", "code"),
    [
        (os.killpg, signal.SIGINT, 130),
        (os.kill, signal.SIGTERM, 130),
        (os.killpg, signal.SIGTERM, 130),
        (os.kill, signal.SIGKILL, -9),
    ],
)
def test_signals(batch, send, number, code):
    process, _ = batch
    send(process.pid, number)
    assert "Traceback" not in process.communicate(timeout=30)[1] and process.returncode == code
    assert len(os.listdir("out")) < FILES


def test_a_killed_worker_fails_one_file_and_the_batch_resumes(batch):
    process, workers = batch
    workers[-1].kill()
    printed, complaint = process.communicate(timeout=60)
    assert process.returncode == 2 and "killed" in complaint and printed == f"{FILES - 1} written, 1 failed\n"
    cli("add in 1 -o out --skip-existing")
    assert len(os.listdir("out")) == FILES


@pytest.mark.parametrize("extension", ["png", "tif", "npy"])
def test_a_write_that_fails_part_way(extension):
    import resource

    save(f"in/large.{extension}", noise((2000, 1500, 3)))
    save(f"in/small.{extension}", noise())
    done = cli(
        "add in 0 -o out", code=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5 << 20, 5 << 20))
    )
    assert f"large.{extension}: cannot be written" in done.stderr and os.listdir("out") == [f"small.{extension}"]


def test_a_full_disk():
    save("in/large.tif", noise((1000, 1000, 3)))
    save("in/small.tif", noise())
    os.mkdir("disk")
    script = (
        'mount -t tmpfs -o size=1m none disk || exit 77; "$@" add in 0 -j 1 -o disk; code=$?; ls -A disk; exit $code'
    )
    if sys.platform != "linux" or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("a small file system cannot be mounted here")
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script, "-", *IMGOPS], capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("a small file system cannot be mounted here")
    assert done.returncode == 2 and "No space left" in done.stderr and done.stdout.splitlines()[1:] == ["small.tif"]


def test_interrupted_part_way_through_one_large_file():
    np.lib.format.open_memmap("large.npy", "w+", "uint16", (30000, 30000))  # sparse, so it takes no room
    process = psutil.Popen(
        [*IMGOPS, *["normalize", "large.npy", "--method", "lrn", "--region", "within", "-o", "out.tif"]],
        stderr=subprocess.PIPE,
    )
    wait_for(lambda: process.num_threads() > 2)
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=30)
    assert process.returncode == 130 and os.listdir() == ["large.npy"]


def test_links_that_loop_or_dangle_are_errors():
    save("in/sub/x.png", noise())
    os.symlink("..", "in/sub/loop")
    os.symlink("self", "in/self")
    os.symlink("nowhere", "in/dangling.png")
    found = {record["a"]: record["status"] for record in records("add in 1 -o out", code=2)}
    assert found == {"in/dangling.png": "error", "in/self": "error", "in/sub/loop": "error", "in/sub/x.png": "ok"}


def test_an_unreadable_subfolder_is_an_error_and_no_equal():
    save("in/x.png", noise())
    save("in/locked/y.png", noise())
    os.chmod("in/locked", 0)
    # Root reads everything, unless it gives up the right to.
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    done = subprocess.run([*as_a_user, *IMGOPS, "compare", "in", "in"], capture_output=True, text=True)
    os.chmod("in/locked", 0o755)
    assert done.returncode == 2 and "in/locked: cannot be read" in done.stderr and "1 equal" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("words", ["absdiff a.npy a.npy -o out.tif --compression zstd", "compare a.npy 0"])
def test_memory_stays_far_below_the_files_size(words):
    np.lib.format.open_memmap("a.npy", "w+", "uint16", (16000, 16000))
    script = "import sys; from imgops.cli.main import run; "
    script += "print(run(sys.argv[1:]), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    printed = subprocess.run(
        [sys.executable, "-c", script, *words.split(), "-qj2"], capture_output=True, text=True
    ).stdout
    code, kilobytes = map(int, printed.split())
    assert code == 0 and kilobytes < 200_000  # the file has 512 MB
