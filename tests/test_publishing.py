"""Outputs on file systems of other kinds than this one, and the machine's limits."""

import ntpath
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import load, noise, same, save, tree
from support_batch import command, fill, refused

import imgops
from imgops import resources
from imgops.commands.compute import ComputeRun
from imgops.commands.registry import COMMANDS
from imgops.core.options import Options
from imgops.io import publish
from imgops.io.publish import Output, open_output


@pytest.mark.parametrize("has_links", [True, False])
def test_where_files_cannot_be_nameless(has_links, monkeypatch):
    def no_links(*arguments):
        raise PermissionError

    monkeypatch.setattr(publish, "_HAS_NAMELESS_FILES", False)
    if not has_links:
        monkeypatch.setattr(os, "link", no_links)
    imgops.write("x.png", noise())
    imgops.write("x.png", noise(seed=1), overwrite=True)
    with pytest.raises(imgops.WriteError):
        imgops.write("x.jpg", noise((4, 4, 4)))
    same(load("x.png"), noise(seed=1))
    assert list(tree()) == ["x.png"]


def test_overwrite_covers_a_file_that_another_run_writes_after_planning():
    frames = fill("in", "a.png")
    with ComputeRun(COMMANDS["add"], ["in", "1"], Options(output="out", overwrite=True)) as run:
        command("add in 2 -o out")
        assert [result.status for result in run.results()] == ["ok"]
    same(load("out/a.png"), frames["a.png"] + 1)


def test_a_file_that_appears_just_before_the_result_is_an_error_and_stays(monkeypatch):
    def link_too_late(source, target, real=os.link, **options):
        Path(target).write_text("another run's")
        real(source, target, **options)

    save("a.png", noise())
    monkeypatch.setattr(os, "link", link_too_late)
    assert "out.png: exists already" in command("add a.png 1 -o out.png", code=2).stderr
    assert Path("out.png").read_text() == "another run's"


def test_a_file_that_appears_while_windows_renames_the_result_is_an_error_and_stays(monkeypatch):
    def no_links(*arguments):
        raise PermissionError

    def rename_too_late(source, target):
        Path(target).write_text("another run's")
        raise FileExistsError

    monkeypatch.setattr(publish, "_HAS_NAMELESS_FILES", False)
    monkeypatch.setattr(os, "link", no_links)
    monkeypatch.setattr(os, "rename", rename_too_late)
    with pytest.raises(imgops.WriteError, match="exists already"):
        imgops.write("x.png", noise())
    assert tree() == {"x.png": b"another run's"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reserves space")
def test_space_is_reserved_without_growing_the_file():
    with open_output(Output("x", os.path.abspath("x")), least_size=4 << 20) as file:
        reserved = os.fstat(file.fileno()).st_blocks * 512
        file.write(b"short")
    assert Path("x").read_bytes() == b"short"
    if not reserved:
        pytest.skip("this file system reserves nothing")
    assert reserved >= 4 << 20


def test_a_missing_drive_ends_the_search_for_a_folder(monkeypatch):
    windows = SimpleNamespace(dirname=ntpath.dirname, lexists=lambda path: False)
    monkeypatch.setattr(publish, "os", SimpleNamespace(path=windows))
    assert publish.nearest_existing_folder(r"Q:\results\x.png") == "Q:\\"


def test_a_drive_without_inodes(monkeypatch):
    fill("in", "a.png sub/b.png")
    save("out/a.png", noise())
    without_inode = SimpleNamespace(**vars(os))
    without_inode.stat = lambda path: os.stat_result((os.stat(path).st_mode, *[0] * 9))
    monkeypatch.setattr("imgops.io.publish.os", without_inode)
    assert command("add in 1 -f -o out").text == "2 written to out/ as PNG\n"
    refused("add in/a.png 1 -f -o in/sub/../a.png", "is an input")


CONTROL_GROUPS = {
    "version 2, limited above the process's own group": (
        "0::/pod/job\n",
        {"pod/cpu.max": "150000 100000", "pod/memory.max": "1000", "pod/job/cpu.max": "max 100000"},
    ),
    "version 2, in a namespace": ("0::/\n", {"cpu.max": "200000 100000", "memory.max": "1000"}),
    "version 1, with the group mounted as the root": (
        "4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n0::/\n",
        {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "1000"},
    ),
    "version 1, nested": (
        "4:memory:/job\n3:cpu:/job\n",
        {
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/job/cpu.cfs_quota_us": "100",
            "cpu/cpu.cfs_period_us": "50",
            "cpu/job/cpu.cfs_period_us": "50",
            "memory/job/memory.limit_in_bytes": "1000",
        },
    ),
}


@pytest.mark.parametrize("name", CONTROL_GROUPS)
def test_a_containers_limits(name, monkeypatch):
    membership, limits = CONTROL_GROUPS[name]
    for path, text in {"membership": membership, **limits}.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP_FILE", "membership")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", ".")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    assert (resources.usable_cores.__wrapped__(), resources.free_memory()) == (2, 1000)
