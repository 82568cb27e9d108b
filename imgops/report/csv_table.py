"""Formats the results of `compare` as CSV: a row for each pair, with the columns that --json has as keys."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from imgops.core.results import CSV_MARK
from imgops.report.cases import Case
from imgops.report.jsonl import result_record
from imgops.report.text import metric_value

_FIRST_COLUMNS = CSV_MARK.split(",")
_NOT_COLUMNS = ("output", "worst", "regions", "message")  # the message comes last, and the rest are not figures
# A spreadsheet would take such text for a formula, or for a number or a date.
_NOT_PLAIN_TEXT = re.compile(r"[=+\-@\s].*|[\d\s.,:/%eE+-]+|true|false", re.DOTALL | re.IGNORECASE)


def render(cases: Sequence[Case]) -> str:
    """Return the table. It starts with a byte order mark if it is not ASCII, as Excel needs one to read UTF-8."""
    rows = [_row(case) for case in cases]
    further = (key for row in rows for key in row if key not in _NOT_COLUMNS)
    columns = [*dict.fromkeys([*_FIRST_COLUMNS, *further]), "message"]

    table = io.StringIO(newline="")
    csv.writer(table).writerow(columns)
    # Quoting all text keeps a semicolon in a name from starting a new cell, where that is the separator.
    csv.DictWriter(table, columns, extrasaction="ignore", quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    text = table.getvalue().encode(errors="backslashreplace").decode()
    return text if text.isascii() else f"\ufeff{text}"


def _row(case: Case) -> dict[str, Any]:
    """Return the cells of one result. Unlike JSON, the table has `inf` for the PSNR of equal images."""
    result = case.result
    row = result_record(result, case.options.verify)
    if result.verdict is not None:
        row["psnr"] = metric_value(result.verdict, "psnr")
    for key, value in row.items():
        if isinstance(value, list | tuple):
            row[key] = json.dumps(value)
        elif isinstance(value, str) and _NOT_PLAIN_TEXT.fullmatch(value):
            is_relative_path = key in ("a", "b") and not value.startswith("/")
            row[key] = f"./{value}" if is_relative_path else f"'{value}"  # the first is still a path to the same file
    return row
