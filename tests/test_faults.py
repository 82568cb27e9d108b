"""Real faults in mid-batch: each leaves only whole outputs and no worker, and is never a success."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import IMGOPS, cli, load, noise, same, save, tree
from support_batch import command, records, wait_for

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
FILES = 120


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def default_signals():
    for number in (signal.SIGINT, signal.SIGHUP):  # whatever runs the tests may ignore them
        signal.signal(number, signal.SIG_DFL)


def with_fault(fault, words):
    """Run the command line after some code that plants a fault in it."""
    script = f"import os, signal, sys\n{fault}\nfrom imgops.cli.main import main\nmain()"
    return subprocess.run([sys.executable, "-c", script, *words.split()], capture_output=True, text=True, timeout=60)


@pytest.fixture
def batch():
    """A batch that is under way, and its workers."""
    expected = save("in/0.png", noise((400, 400, 3)) // 2) + 1
    for number in range(1, FILES):
        os.link("in/0.png", f"in/{number}.png")
    process = subprocess.Popen(
        [*IMGOPS, "add", "in", "1", "-o", "out", "-j", "2"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=default_signals,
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
        (os.killpg, signal.SIGHUP, 130),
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
    assert (
        process.returncode == 2
        and "killed" in complaint
        and printed == f"{FILES - 1} written to out/ as PNG, 1 failed\n"
    )
    command("add in 1 -o out --skip-existing")
    assert len(os.listdir("out")) == FILES


@pytest.mark.parametrize("extension", ["png", "tif"])
def test_a_write_that_fails_part_way(extension):
    import resource

    save(f"in/large.{extension}", noise((800, 600, 3)))
    save(f"in/small.{extension}", noise())
    done = cli(
        "add in 0 -o out", code=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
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
    np.lib.format.open_memmap("a.npy", "w+", "uint16", (12000, 12000))
    script = "import sys; from imgops.cli.main import run; "
    script += "print(run(sys.argv[1:]), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    printed = subprocess.run(
        [sys.executable, "-c", script, *words.split(), "-qj2"], capture_output=True, text=True
    ).stdout
    code, kilobytes = map(int, printed.split())
    assert code == 0 and kilobytes < 150_000  # the file has 288 MB


def test_a_signal_that_a_finalizer_swallows_still_stops_the_run():
    fault = """
import time
from imgops.cli import execute
class Swallows:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
def work(*arguments):
    Swallows()
    time.sleep(100)
execute.execute = work
"""
    done = with_fault(fault, "compare a.png b.png")
    assert (done.returncode, done.stderr) == (130, "imgops: interrupted; the outputs that exist are whole\n")


def test_a_hangup_leaves_no_copy_of_standard_input(tmp_path):
    process = subprocess.Popen(
        [*IMGOPS, "add", "-", "1", "-o", "out.png"],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=default_signals,
    )
    with process:
        wait_for(lambda: list(tmp_path.glob("imgops-*/input")))
        process.send_signal(signal.SIGHUP)
        assert process.wait(30) == 130 and not os.listdir()


@pytest.mark.skipif(sys.platform != "linux", reason="the fault reaches only forked workers")
@pytest.mark.parametrize("deaths", [1, 2])
def test_no_output_has_statistics_that_leave_a_dead_workers_file_out(deaths):
    save("in/a.npy", np.uint8([[0, 10]]))
    save("in/b.npy", np.uint8([[0, 51]]))
    fault = f"""
from imgops.batch import shared_statistics as shared
def measure(measurement, batch, job, real=shared._measure_file):
    if job.title == "b.npy" and len(os.listdir("deaths")) < {deaths}:
        os.mkdir(f"deaths/{{os.getpid()}}")
        os.kill(os.getpid(), signal.SIGKILL)
    return real(measurement, batch, job)
shared._measure_file = measure
os.mkdir("deaths")
"""
    done = with_fault(fault, "normalize in --shared -j 2 -o out")
    if deaths == 1:
        assert done.returncode == 0 and load("out/a.npy").tolist() == [[0, 50]]
    else:
        assert done.returncode == 2 and "in/b.npy" in done.stderr and not os.path.exists("out")


@pytest.mark.skipif(sys.platform != "linux", reason="the fault reaches only forked workers")
def test_a_library_that_exits_under_a_memory_limit_does_not_say_different():
    save("a.npy", noise())
    fault = """
import resource
from imgops.commands.compare import jobs as verdicts
resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
verdicts.compare_job = lambda batch, job: os._exit(1)  # as OpenBLAS does
"""
    done = with_fault(fault, "compare a.npy a.npy")
    assert done.returncode == 2 and "memory" in done.stderr
