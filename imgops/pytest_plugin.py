"""The pytest fixture `image_snapshot`. Every pytest run loads this module, so only the fixture imports numpy."""

import hashlib
import os
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import pytest

_LONGEST_STEM = 100  # file systems allow 255 bytes in a name, but Windows only 260 in a whole path
_HASH_DIGITS = 10


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the option --imgops-update to pytest."""
    parser.getgroup("imgops").addoption(
        "--imgops-update", action="store_true", help="write the baselines of image_snapshot that are missing or fail"
    )


def _file_stem(test: str, name: str | None) -> str:
    """Return TEST[-NAME] as a file name that no other test or name has, even on a file system that ignores case.

    Unsafe characters are percent-encoded. A hash is appended if the stem is too long, or the test's name has capitals.
    """
    stem = quote(os.fsencode(test), safe="[]=,+")
    if name is not None:
        stem += "-" + quote(os.fsencode(name), safe="=,+")  # brackets are encoded, unlike a test's parameters
    if len(stem) > _LONGEST_STEM or test != test.lower():
        digest = hashlib.sha256(stem.encode()).hexdigest()
        return f"{stem[:_LONGEST_STEM]}~{digest[:_HASH_DIGITS]}"
    return stem


@pytest.fixture
def image_snapshot(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Callable[..., None]:
    """Return a function that compares an image with its baseline, __snapshots__/MODULE/TEST[-NAME].png.

    An image that a PNG cannot hold, with its metadata, gets a baseline in another format.
    Call it as `image_snapshot(actual, name=None, **options)`, with the options of `imgops.verdict`.
    `pytest --imgops-update` writes the baselines that are missing or fail.
    """
    from imgops.testing import assert_snapshot

    classes = [node.name for node in request.node.listchain() if isinstance(node, pytest.Class)]
    test = ".".join([*classes, request.node.name])
    baseline_folder = request.path.parent / "__snapshots__" / request.path.stem
    update = request.config.getoption("--imgops-update")
    used_names: set[str | None] = set()

    def snapshot(actual: Any, name: object = None, **options: Any) -> None:
        __tracebackhide__ = True  # pytest then shows the caller's line
        name = None if name is None else str(name)
        lower_name = None if name is None else name.lower()
        if lower_name in used_names:
            pytest.fail(f"image_snapshot has had name={name!r} in this test already; give each image its own name")
        used_names.add(lower_name)
        folder = tmp_path_factory.mktemp("imgops-")
        assert_snapshot(actual, baseline_folder / _file_stem(test, name), folder, update, **options)

    return snapshot
