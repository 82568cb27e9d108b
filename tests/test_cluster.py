"""Batches on a real Dask scheduler and worker processes, on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import noise, save, tree
from support_batch import command, refused

import imgops
from imgops.commands.compute import ComputeRun
from imgops.commands.registry import COMMANDS
from imgops.core.options import Options

distributed = pytest.importorskip("distributed")


@contextmanager
def cluster(folder, workers):
    def start(*words):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        line = [
            sys.executable,
            "-m",
            "dask",
            *words,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        processes.append(subprocess.Popen(line, cwd=folder, **quiet))

    processes, note = [], Path(folder, "scheduler.json")
    try:
        start("scheduler", "--port", "0", "--scheduler-file", note)
        for _ in range(workers):
            start("worker", "--scheduler-file", note, "--nthreads", "1", "--no-nanny", "--local-directory", folder)
        with distributed.Client(scheduler_file=str(note), set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=60)
        yield json.loads(note.read_text())["address"], processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), 2) as (address, _):
        yield address


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("subtract a dark.png --verify", 2),
        ("normalize a --shared --percentile 2,98", 2),
        ("calc max(x,d)//k x=b d=dark.png k=2", 0),
        ("combine b --method median", 0),
        ("compare b dark.png --report report.html", 1),
        ("compare dark.png b --crop 1 --gray --match offset --min-area 2", 1),
    ],
)
def test_bytes_order_and_exit_code_are_those_of_a_local_run(address, words, code, monkeypatch):
    monkeypatch.setattr("imgops.batch.workers._MOST_PLANNED_SERIALLY", 0)  # so that the workers plan too
    save("dark.png", noise())
    for number in range(12):
        save(f"a/{number}.png", save(f"b/{number}.png", noise(seed=number)) // 2)
    os.truncate("a/7.png", 90)
    runs = []
    for where in ("", f"--scheduler {address}"):
        done = command(f"{words} -o out/ --json {where}", code=code)
        runs.append((done.text, done.stderr, tree()))
        shutil.rmtree("out")
    assert runs[0] == runs[1]


def test_from_python(address, capfd):
    save("in/x.png", noise())
    assert [result.output for result in imgops.run("add", "in", 1, output="out", scheduler=address)] == ["out/x.png"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that only one process has")
def test_a_worker_that_cannot_see_the_files(address):
    from imgops.batch.cluster import Cluster

    with pytest.raises(imgops.WorkerError, match="cannot see"):
        Cluster(address, [f"/proc/self/task/{os.getpid()}"])


@pytest.mark.skipif(os.name != "posix", reason="needs SIGSTOP")
def test_a_worker_is_killed_and_then_the_scheduler_freezes_and_dies(tmp_path_factory, monkeypatch):
    """One cluster serves all three, as it takes seconds to start."""
    save("in/0.png", noise((200, 200, 3)) // 2)
    for number in range(1, 150):
        os.link("in/0.png", f"in/{number}.png")

    def run_until(fault, output):
        with ComputeRun(COMMANDS["add"], ["in", "1"], Options(output=output, scheduler=address)) as run:
            results = run.results()
            first = next(results)
            fault()
            return [first, *results]

    with cluster(tmp_path_factory.mktemp("cluster"), 2) as (address, (scheduler, worker, _)):
        results = run_until(worker.kill, "out")
        assert [(each.status, each.output) for each in results] == [("ok", f"out/{n}.png") for n in range(150)]
        assert len(tree("out")) == 150 and len(set(tree("out").values())) == 1

        with monkeypatch.context() as patched, pytest.raises(imgops.WorkerError, match="no answer"):

            def freeze():
                patched.setattr("imgops.batch.cluster._TIMEOUT_SECONDS", 0.5)
                patched.setattr("imgops.batch.cluster._CONNECT_SECONDS", 0.5)
                scheduler.send_signal(signal.SIGSTOP)

            run_until(freeze, "frozen")
        scheduler.send_signal(signal.SIGCONT)

        with pytest.raises(imgops.WorkerError, match="connection was lost"):
            run_until(scheduler.kill, "lost")


def test_a_worker_with_another_version(address, monkeypatch):
    monkeypatch.setattr("imgops.batch.cluster.VERSION", "0.0.1")
    save("in/x.png", noise())
    refused(f"add in 1 -o out --scheduler {address}", "0.0.1", imgops.__version__)


def test_an_unreachable_scheduler(monkeypatch):
    monkeypatch.setattr("imgops.batch.cluster._CONNECT_SECONDS", 0.5)
    save("in/x.png", noise())
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        refused(f"add in 1 -o out --scheduler tcp://127.0.0.1:{unused.getsockname()[1]}", "no scheduler answers")
