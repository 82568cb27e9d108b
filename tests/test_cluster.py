"""Batches on a real Dask scheduler and worker processes, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import IMGOPS, ROOT, cli, noise, refused, save, tree
from test_faults import wait_for

import imgops

distributed = pytest.importorskip("distributed")


@contextmanager
def cluster(folder, workers, **environment):
    def start(*words):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = [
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
        processes.append(subprocess.Popen(command, cwd=folder, env=os.environ | environment, **quiet))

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
        ("compare b dark.png --report report.html", 1),
    ],
)
def test_bytes_order_and_exit_code_are_those_of_a_local_run(address, words, code):
    save("dark.png", noise())
    for number in range(30):
        save(f"a/{number}.png", save(f"b/{number}.png", noise(seed=number)) // 2)
    os.truncate("a/7.png", 90)
    runs = []
    for where in ("", f"--scheduler {address}"):
        done = cli(f"{words} -o out --json {where}", code=code)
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


def test_the_jobs_of_a_killed_worker_are_redone(tmp_path_factory):
    save("in/0.png", noise((500, 500, 3)) // 2)
    for number in range(1, 400):
        os.link("in/0.png", f"in/{number}.png")
    with cluster(tmp_path_factory.mktemp("cluster"), 2) as (address, (_, worker, _)):
        command = [*IMGOPS, "add", "in", "1", "-o", "out", "--json", "--scheduler", address]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        wait_for(lambda: len(list(Path("out").glob("*"))) > 40)
        worker.kill()
        assert len(os.listdir("out")) < 400
        printed, complaint = process.communicate(timeout=60)
    assert process.returncode == 0, complaint
    assert [json.loads(line)["output"] for line in printed.splitlines()] == [f"out/{n}.png" for n in range(400)]
    assert len(tree("out")) == 400 and len(set(tree("out").values())) == 1


def test_a_scheduler_that_dies_is_an_error(tmp_path_factory):
    save("in/0.png", noise((500, 500, 3)) // 2)
    for number in range(1, 2000):
        os.link("in/0.png", f"in/{number}.png")
    with cluster(tmp_path_factory.mktemp("cluster"), 1) as (address, (scheduler, _)):
        command = [*IMGOPS, "add", "in", "1", "-o", "out", "--scheduler", address]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        wait_for(lambda: list(Path("out").glob("*")))
        scheduler.kill()
        complaint = process.communicate(timeout=60)[1]
    assert process.returncode == 2 and "connection was lost" in complaint and complaint.count("\n") == 1, complaint


def test_a_worker_with_another_version(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    shutil.copytree(ROOT / "imgops", folder / "imgops")
    (folder / "imgops/version.py").write_text("VERSION = '0.0.1'")
    save("in/x.png", noise())
    with cluster(folder, 1, PYTHONPATH=str(folder)) as (address, _):
        refused(f"add in 1 -o out --scheduler {address}", "0.0.1")


def test_an_unreachable_scheduler():
    save("in/x.png", noise())
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        start = time.monotonic()
        refused(f"add in 1 -o out --scheduler tcp://127.0.0.1:{unused.getsockname()[1]}", "no scheduler answers")
    assert time.monotonic() - start < 30
