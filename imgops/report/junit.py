"""Verdicts as JUnit XML: a test case for each pair."""

from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from imgops.core.options import Options
from imgops.core.results import MARK, NEED_A_PEAK, Result
from imgops.report.cases import Case
from imgops.report.command import command
from imgops.report.text import metric_value, printable, verdict_lines

_ELEMENTS = {"different": "failure", "unpaired": "failure", "error": "error", "mismatch": "error", "skipped": "skipped"}


def _add_case(suite: ElementTree.Element, title: str, result: Result) -> None:
    # CI servers know a case by its class and name, so two suites' cases need different classes.
    case = ElementTree.SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(title), time="0")
    verdict = result.verdict
    if verdict is not None and verdict.metrics:
        properties = ElementTree.SubElement(case, "properties")
        for name in verdict.metrics:
            value = metric_value(verdict, name)
            ElementTree.SubElement(properties, "property", name=name, value="" if value is None else str(value))
        if verdict.peak is not None and not NEED_A_PEAK.isdisjoint(verdict.metrics):
            ElementTree.SubElement(properties, "property", name="peak", value=str(verdict.peak))
    lines = [str(result.message)] if verdict is None else verdict_lines(verdict)
    paths = ("A", result.a), ("B", result.b), ("highlight", result.output)
    lines += [f"{label}: {path}" for label, path in paths if path]
    lines = [printable(line) for line in lines]  # XML forbids most control characters
    if element := _ELEMENTS.get(result.status):
        ElementTree.SubElement(case, element, message=lines[0]).text = "\n".join(lines)
    elif verdict is None or verdict.metrics or verdict.forgiven:
        ElementTree.SubElement(case, "system-out").text = "\n".join(lines)


def render(operands: Sequence[str], cases: Sequence[Case]) -> str:
    elements = Counter(_ELEMENTS.get(case.result.status) for case in cases)
    counts = {"tests": str(len(cases)), "failures": str(elements["failure"]), "errors": str(elements["error"])}
    root = ElementTree.Element("testsuites", counts)
    name = printable(command(operands, Options()))
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name, skipped=str(elements["skipped"]), time="0")
    for case in cases:
        _add_case(suite, case.title, case.result)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n<!-- {MARK} -->\n{ElementTree.tostring(root, "unicode")}\n'
