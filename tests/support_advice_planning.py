"""Provokes a message, and follows its advice to the letter. Each `test_advice_planning*` file has a table of cases."""

import json
import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from support import load, save, tree
from support_batch import command


class Case(NamedTuple):
    """A command that is refused or fails, the advice that it must give, and what following that advice gives."""

    files: dict[str, Any]  # by name: samples, or a function that writes the file
    line: str
    advice: str  # as the message has it: flags to add, a command to run first, or plain words
    # The samples of the output. For a verdict or `info`, some fields of its JSON.
    expected: Any
    fill: tuple[str, ...] = ()  # a placeholder of the advice, then each value for which the advice is used
    drop: str = ""  # the words that the advice replaces, or says to leave out
    then: str = ""  # the whole command to run at the end, if it is not `line` with the advice's flags
    says: str = ""  # more that the message must have
    code: int = 2


def follow(case):
    for name, content in case.files.items():
        Path(name).parent.mkdir(exist_ok=True)
        content(name) if callable(content) else save(name, content)
    message = _provoke(case)
    assert case.says in message, message
    found = re.search(re.escape(case.advice) + r"(?![\w=:/]|[,.]\w| --)", message)
    assert found, message

    placeholder, *values = case.fill or ("", "")
    advised = [(found[0].replace(placeholder, value), value) for value in values]
    line = case.line.replace(case.drop, "")
    if found[0].startswith("--"):
        line += f" {advised[0][0]}"
    elif found[0].startswith("imgops "):
        for words, value in advised:  # the result of each goes into the folder `new`
            output = "" if " -o " in words else f" -o new/{value if placeholder == 'FILE' else 'made.tif'}"
            Path("new").mkdir(exist_ok=True)
            _run(words.removeprefix("imgops ") + output)
        if not case.then:  # the advised command replaces the refused one
            _check_samples("new/made.tif", case.expected)
            return

    line = case.then or line
    if isinstance(case.expected, dict):
        record = json.loads(_run(f"{line} --json", code=int(case.expected.get("status") == "different")).lines[0])
        assert {field: record[field] for field in case.expected} == case.expected
    else:
        _run(line)
        _check_samples(re.search(r" -o (\S+)", line)[1], case.expected)


def _provoke(case):
    """Return the one line of a refusal, or the message of a verdict."""
    if case.code == 1:
        return json.loads(_run(f"{case.line} --json", code=1).text)["message"]
    before = tree()
    [message] = _run(case.line, code=2).stderr.splitlines()
    assert tree() == before
    return message


def _run(line, code=0):
    return command("", *shlex.split(line), code=code)


def _check_samples(name, expected):
    if name.endswith("/"):
        name = min(Path(name).iterdir())
    actual = load(name)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)
