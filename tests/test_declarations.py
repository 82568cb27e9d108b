"""What a new option, metric or source must declare in more than one place, where mypy cannot see the link."""

import re
from typing import get_args

import numpy as np
import pytest
from support import ROOT

from imgops.commands.command import CommandName
from imgops.commands.registry import COMMANDS
from imgops.core.keywords import ALL_OPTIONS, declared_options
from imgops.core.options import Options
from imgops.core.results import METRICS, NEED_A_PEAK, Metric, Verdict
from imgops.core.source import ArraySource, SourceWrapper


def test_every_command_name_is_in_the_registry():
    names = {name for literal in get_args(CommandName) for name in get_args(literal)}
    assert set(COMMANDS) == names


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_every_option_of_a_command_has_a_field(command):
    fields = {option.field or name for name, option in command.options.items()}
    assert fields <= set(Options._fields)
    assert set(declared_options(command.keywords)) <= set(ALL_OPTIONS)


def test_every_option_belongs_to_a_command():
    assert {name for command in COMMANDS.values() for name in command.options} == set(ALL_OPTIONS)


def test_every_metric_has_a_direction_and_a_field():
    assert set(METRICS) == set(get_args(Metric))
    assert set(METRICS) <= set(Verdict._fields)
    assert set(METRICS) >= NEED_A_PEAK


class Flipped(SourceWrapper):
    """A wrapper as a contributor might write it: it turns the rows over, and says nothing about devices."""

    def wrap(self, other):
        return Flipped(other)


def test_a_wrapper_applies_itself_to_the_mask_and_keeps_the_reading_costs():
    inner = ArraySource.from_tensor("a", np.zeros((2, 3), "uint8"))
    inner.mask = ArraySource.from_tensor("mask", np.ones((2, 3), "uint8"))
    inner.band_bytes, inner.is_streamed = 123, True

    wrapper = Flipped(inner)

    assert type(wrapper.mask) is Flipped and wrapper.mask.inner is inner.mask
    assert (wrapper.band_bytes, wrapper.is_streamed) == (123, True)
    assert wrapper.host_array is None  # the inner array is not what the wrapper gives


def test_a_wrapper_that_forgets_devices_fails_and_does_not_copy_to_the_host():
    inner = ArraySource.from_tensor("a", np.zeros((2, 3), "uint8"))
    inner.device_array = object()
    with pytest.raises(NotImplementedError):
        Flipped(inner)


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_paths_and_classes_that_a_page_for_contributors_names_exist(page):
    text = (ROOT / page).read_text("utf-8")
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", text)
    assert paths
    assert [path for path in paths if not (ROOT / "imgops" / path).exists() and not (ROOT / path).exists()] == []

    source = "".join(file.read_text("utf-8") for file in (ROOT / "imgops").rglob("*.py"))
    names = re.findall(r"`([A-Z][a-z]+(?:[A-Z][a-z]+)*|_\w+)[`(]", text)
    assert [name for name in names if not re.search(rf"\b{name}\b", source)] == []
