"""The pytest fixture `image_snapshot`. Every pytest run loads this module, so numpy waits until the fixture is used."""

import hashlib
import os
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import pytest

_LONGEST_STEM = 100  # file systems allow 255 bytes in a name, but Windows only 260 in a whole path


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("imgops").addoption(
        "--imgops-update", action="store_true", help="write the baselines of image_snapshot that are missing or fail"
    )


def _file_stem(test: str, name: str | None) -> str:
    """TEST[-NAME] as a file name that no other test or name has, even where case is ignored."""
    stem = quote(os.fsencode(test), safe="[]=,+")
    if name is not None:
        stem += "-" + quote(os.fsencode(name), safe="=,+")  # without brackets, it cannot pass for parameters
    if len(stem) > _LONGEST_STEM or test != test.lower():
        return f"{stem[:_LONGEST_STEM]}~{hashlib.sha256(stem.encode()).hexdigest()[:10]}"
    return stem


@pytest.fixture
def image_snapshot(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Callable[..., None]:
    """`image_snapshot(actual, name=None, **options)` holds a picture against __snapshots__/MODULE/TEST[-NAME].png.

    The options are those of `imgops.verdict`. `pytest --imgops-update` writes the baselines that are missing or fail.
    """
    from imgops.testing import assert_snapshot

    classes = [node.name for node in request.node.listchain() if isinstance(node, pytest.Class)]
    test = ".".join([*classes, request.node.name])
    baselines = request.path.parent / "__snapshots__" / request.path.stem
    update = request.config.getoption("--imgops-update")
    used: set[str | None] = set()

    def snapshot(actual: Any, name: object = None, **options: Any) -> None:
        __tracebackhide__ = True  # pytest then shows the caller's line
        name = None if name is None else str(name)
        if (key := name and name.lower()) in used:
            pytest.fail(f"image_snapshot has had name={name!r} in this test already; give each picture its own name")
        used.add(key)
        folder = tmp_path_factory.mktemp("imgops-")
        assert_snapshot(actual, baselines / _file_stem(test, name), folder, update, **options)

    return snapshot
