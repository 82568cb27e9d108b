"""The commands, the rules file and the test that docs/guides/screenshots.md shows all work."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from support import ROOT, save, tree

PAGE = (ROOT / "docs/guides/screenshots.md").read_text("utf-8")
needs_git_and_sh = pytest.mark.skipif(os.name != "posix" or not shutil.which("git"), reason="needs git and a shell")


def block(language, containing=""):
    return next(each for each in re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL) if containing in each)


def box(left):
    """A black box on white, whose left side may cover part of a pixel."""
    image = np.full((60, 640), 255.0)
    image[20:40, :200] *= (left - np.arange(200)).clip(0, 1)
    return image.astype(np.uint8)


@pytest.fixture
def shell(tmp_path):
    """Run commands in a shell whose `imgops` is this one, and whose git has no settings of the user's."""
    program = tmp_path / "bin/imgops"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m imgops "$@"\n')
    program.chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"PATH": f"{program.parent}:{os.environ['PATH']}", "GIT_CONFIG_GLOBAL": os.devnull}

    def run(script, code=0):
        done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, env=environment)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    return run


@needs_git_and_sh
def test_the_loop_from_the_first_baseline_to_its_review(shell):
    for name in ("home", "billing", "gone"):
        save(f"shots/{name}.png", box(100))
    shell(block("sh", "the first time"))
    first = tree("baseline")
    assert first == tree("shots")
    shell("git init -q; git add baseline; git -c user.name=A -c user.email=a@example.org commit -qm Baseline")

    save("shots/home.png", box(100.25))
    save("shots/billing.png", box(110))
    os.remove("shots/gone.png")
    in_ci = re.search(r"run: >(.*?)\n-", block("yaml"), re.DOTALL)[1]
    shell(" ".join(in_ci.split()), code=1)
    assert "billing" in Path("summary.md").read_text("utf-8")

    shell(block("sh", "--prune"))
    assert tree("baseline") == {"home.png": first["home.png"], "billing.png": tree("shots")["billing.png"]}
    assert "200 of 38400 pixels differ" in shell(block("sh", "difftool"))
    assert "billing" in Path("review.html").read_text("utf-8")


@needs_git_and_sh
def test_the_rules_file(shell):
    Path("shots.toml").write_text(block("toml"))
    clock, home = np.zeros((60, 640), np.uint8), box(100.25)
    clock[50:, :20] = 255
    home[50:, :20] = home[10:38, 540:631] = 0
    save("masks/clock.png", clock)
    for name, shot in (("home", home), ("charts/near", box(100.005)), ("charts/moved", box(100.25))):
        save(f"baseline/{name}.png", box(100))
        save(f"shots/{name}.png", shot)
    printed = shell(block("sh", "--rules"), code=1)
    assert "moved.png" in printed and "2 passed, 1 different" in printed


def test_the_pytest_example(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    Path("pytest.ini").write_text("[pytest]\n")
    Path("test_site.py").write_text(block("python"))
    for name, left in (("test_home", 100), ("test_home-dark", 150)):
        save(f"__snapshots__/test_site/{name}.png", box(left))
        save(f"shots/{left}.png", box(left + 0.25))

    class Browser:
        @pytest.fixture
        def page(self):
            return Mock(screenshot=Mock(side_effect=tree("shots").values()))

    flags = ["-p", "imgops.pytest_plugin", "--import-mode=importlib", "--basetemp=temp"]
    assert pytest.main(["test_site.py", *flags], plugins=[Browser()]) == 0
