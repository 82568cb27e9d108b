"""Verdicts as JUnit XML: a test case for each pair."""

from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from imgops.report.text import printable, verdict_lines
from imgops.spec.result import MARK, Result

_ELEMENTS = {"different": "failure", "unpaired": "failure", "error": "error", "mismatch": "error", "skipped": "skipped"}


def render(results: Sequence[tuple[str, Result]]) -> bytes:
    """Each result comes with its title. `printable` takes out the characters that XML forbids."""
    kinds = Counter(_ELEMENTS.get(result.status) for _, result in results)
    counts = {"tests": str(len(results)), "failures": str(kinds["failure"]), "errors": str(kinds["error"])}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(
        root, "testsuite", counts, name="imgops compare", skipped=str(kinds["skipped"]), time="0"
    )
    for title, result in results:
        case = ElementTree.SubElement(suite, "testcase", classname="imgops", name=printable(title), time="0")
        if kind := _ELEMENTS.get(result.status):
            lines = [str(result.message)] if result.verdict is None else verdict_lines(result.verdict)
            lines += [
                f"{label}: {path}"
                for label, path in (("A", result.a), ("B", result.b), ("highlight", result.output))
                if path
            ]
            ElementTree.SubElement(case, kind, message=printable(lines[0])).text = "\n".join(map(printable, lines))
    ElementTree.indent(root)
    return (
        f'<?xml version="1.0" encoding="utf-8"?>\n<!-- {MARK} -->\n{ElementTree.tostring(root, "unicode")}\n'.encode()
    )
