"""What the tests of batches and of the command line share."""

import io
import json
import time
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from support import noise, save, tree

from imgops.cli import main


def command(words, *literal, code=0):
    """Run the command line in this process, which is much quicker than `support.cli`, and on one core."""
    printed, messages = io.StringIO(), io.StringIO()
    with (
        redirect_stdout(printed),
        patch("imgops.cli.terminal.messages", messages),
        patch("imgops.cli.signals.Interruption.install"),
        patch("imgops.batch.workers.usable_cores", lambda: 1),
    ):
        exit_code = main.run([*words.split(), *literal])
    done = SimpleNamespace(text=printed.getvalue(), lines=printed.getvalue().splitlines(), stderr=messages.getvalue())
    assert exit_code == code and "please report" not in done.stderr, done.stderr
    return done


def records(words, *literal, code=0):
    return [json.loads(line) for line in command(words, *literal, "--json", code=code).lines]


def statuses(words, code=0):
    return [(record["a"] or record["b"], record["status"]) for record in records(words, code=code)]


def refused(words, *fragments):
    """Expect exit 2, one line that has each fragment, and nothing made or changed."""
    before = tree(), sorted(Path().rglob("*"))
    [message] = command(words, code=2).stderr.splitlines()
    assert (tree(), sorted(Path().rglob("*"))) == before
    assert all(fragment in message for fragment in fragments), message
    return message


def fill(folder, names):
    """Each file's samples, by its name. They are under 128, so that adding clips nothing."""
    return {name: save(f"{folder}/{name}", noise(seed=seed) // 2) for seed, name in enumerate(names.split())}


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
