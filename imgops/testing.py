"""Assertions for test suites."""

from typing import Unpack

from imgops.api import Operand, Second, verdict
from imgops.report.text import verdict_lines
from imgops.spec.options import VerdictOptions


def assert_equal(expected: Operand, actual: Second, **options: Unpack[VerdictOptions]) -> None:
    """Fail, with the figures, unless `imgops.verdict(expected, actual, **options)` finds them equal."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    if not (result := verdict(expected, actual, **options)):
        raise AssertionError(
            "\n  ".join(["the actual image (B) differs from the expected (A)", *verdict_lines(result)])
        )
