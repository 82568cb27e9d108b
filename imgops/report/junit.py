"""Renders a run's verdicts as JUnit XML for CI servers: one test suite, with a test case for each pair."""

from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from imgops.core.options import Options
from imgops.core.results import MARK, NEED_A_PEAK, Result, Verdict
from imgops.report.cases import Case, format_command
from imgops.report.text import escape_unprintable, metric_value, verdict_lines

# The element that marks a test case with each status. A case that passed has none.
_STATUS_TAGS = {
    "different": "failure",
    "unpaired": "failure",
    "error": "error",
    "mismatch": "error",
    "skipped": "skipped",
}


def render(operands: Sequence[str], cases: Sequence[Case]) -> str:
    """Return the XML document. The suite is named after the command and its operands, without the options."""
    tags = Counter(_STATUS_TAGS.get(case.result.status) for case in cases)
    counts = {"tests": str(len(cases)), "failures": str(tags["failure"]), "errors": str(tags["error"])}
    name = escape_unprintable(format_command(operands, Options()))

    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name, skipped=str(tags["skipped"]), time="0")
    for case in cases:
        _add_test_case(suite, case.title, case.result)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n<!-- {MARK} -->\n{ElementTree.tostring(root, "unicode")}\n'


def _add_test_case(suite: ElementTree.Element, title: str, result: Result) -> None:
    """Add a <testcase> element for one result to the suite."""
    # CI servers identify a case by its class and name, so the cases of two suites need different classes.
    test_case = ElementTree.SubElement(
        suite, "testcase", classname=suite.attrib["name"], name=escape_unprintable(title), time="0"
    )
    verdict = result.verdict
    if verdict is not None and verdict.metrics:
        _add_metric_properties(test_case, verdict)

    lines = _describe_result(result)
    if tag := _STATUS_TAGS.get(result.status):
        ElementTree.SubElement(test_case, tag, message=lines[0]).text = "\n".join(lines)
    elif verdict is None or verdict.metrics or verdict.forgiven:  # it passed, but there is something to say
        ElementTree.SubElement(test_case, "system-out").text = "\n".join(lines)


def _add_metric_properties(test_case: ElementTree.Element, verdict: Verdict) -> None:
    """Add a <property> to the test case for each metric that was asked for, and for the peak if one depends on it."""
    properties = ElementTree.SubElement(test_case, "properties")
    for name in verdict.metrics:
        value = metric_value(verdict, name)
        ElementTree.SubElement(properties, "property", name=name, value="" if value is None else str(value))
    if verdict.peak is not None and not NEED_A_PEAK.isdisjoint(verdict.metrics):
        ElementTree.SubElement(properties, "property", name="peak", value=str(verdict.peak))


def _describe_result(result: Result) -> list[str]:
    """Return the lines of a test case's text: the verdict or the message, and then the paths of its files."""
    lines = [str(result.message)] if result.verdict is None else verdict_lines(result.verdict)
    paths = {"A": result.a, "B": result.b, "highlight": result.output}
    lines += [f"{label}: {path}" for label, path in paths.items() if path]
    return [escape_unprintable(line) for line in lines]  # XML forbids most control characters
