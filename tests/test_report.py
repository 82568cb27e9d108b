"""Verdicts in words, JSON, JUnit and Markdown."""

import json
import os
from math import inf
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support import noise, save

import imgops
from imgops.core.options import Options
from imgops.core.results import Result, Sample, Verdict
from imgops.report import jsonl, junit, markdown, text
from imgops.report.cases import Case, distinct_titles
from imgops.report.metric_table import build_metric_table

HOSTILE = "<img src=x onerror=alert(1)>&\x01'\".png" if os.name == "posix" else "&amp;'.png"


def judged(status="different", **figures):
    verdict = Verdict(status == "equal", **{"pixels": 100, "differing": 5} | figures)
    return Result("a", "b", None, status, verdict=verdict)


def layers(*sqnrs):
    return [(f"conv{n}", judged("equal", sqnr=sqnr, metrics=("sqnr",))) for n, sqnr in enumerate(sqnrs, start=1)]


@pytest.mark.parametrize(
    ("differing", "pixels", "shown"),
    [
        (0, 9, "0%"),
        (1, 3, "33.3%"),
        (9, 9, "100%"),
        (921_300, 921_600, "99.97%"),
        (10**9 - 1, 10**9, "99.9999999%"),
        (1, 11_520_000, "<0.001%"),
        (1, 100_000, "0.001%"),
    ],
)
def test_a_share_never_rounds_to_all_or_nothing(differing, pixels, shown):
    assert text.format_percentage(Verdict(False, pixels, differing)) == shown


def test_a_tensor_counts_samples_and_shows_real_values():
    worst = Sample(1, 0, 9, (0,), 0.5, -3, (0, 9, 0, 1), real_b=1.125)
    figures = {"max": 0.625, "mae": 0.25, "rmse": 0.5, "psnr": 20.0, "sqnr": 17.5, "cosine": 0.9999991, "ssim": None}
    result = judged(worst=worst, unit="sample", metrics=("sqnr", "cosine", "ssim"), **figures)
    assert text.verdict_lines(result.verdict) == [
        "5 of 100 samples differ (5%)",
        "largest difference 0.625 at index [0, 9, 0, 1]: A is 0.5, B is -3 (real 1.125)",
        "MAE 0.25, RMSE 0.5, PSNR 20.00 dB, SQNR 17.50 dB, cosine 0.999999, SSIM has no value",
    ]
    assert jsonl.result_record(result, False)["worst"] == {"index": (0, 9, 0, 1), "a": 0.5, "b": -3, "real_b": 1.125}


def test_a_place_has_its_axes_channel_and_part():
    worst = Sample(3, 4, 1, (2, 0), 7, 8, axes=("t", "z"), channel_name="GFP", part="SCI")
    assert text.format_position(worst) == "x=3, y=4, channel GFP, t=2, z=0, part SCI"
    record = jsonl.result_record(judged(worst=worst), False)["worst"]
    assert record.items() >= {"axes": {"t": 2, "z": 0}, "channel": 1, "channel_name": "GFP", "part": "SCI"}.items()


def test_a_forgiven_pixels_difference_is_not_given_another_pixels_place():
    lines = text.verdict_lines(judged(forgiven=7, max=200, worst=Sample(3, 4, 0, (0,), 10, 30)).verdict)
    assert lines == [
        "5 of 100 pixels differ (5%), 7 forgiven",
        "largest remaining difference at x=3, y=4, channel 0: A is 10, B is 30",
    ]


def test_json_has_what_was_asked_for_and_no_infinity():
    record = json.loads(
        jsonl.to_json_line(jsonl.result_record(judged(sqnr=inf, ulp=3, metrics=("sqnr", "ulp"), forgiven=0), False))
    )
    assert (record["sqnr"], record["ulp"], record["forgiven"]) == (None, 3, 0)
    assert not {"ssim", "forgiven"} & jsonl.result_record(judged(), False).keys()


def test_the_table_points_at_the_bad_layer():
    assert build_metric_table(layers(42.0, 17.5, 36.5)).lines == [
        "pair   SQNR dB",
        "conv1    42.00",
        "conv2    17.50  <- worst SQNR",
        "conv3    36.50",
        "mean     32.00",
    ]


def test_no_value_is_worst_and_the_mean_says_what_it_is_of():
    table = build_metric_table(layers(inf, 10.0, None, 30.0)).lines
    assert "worst" in table[3] and table[5].split() == ["mean", "20.00"] and "2 finite" in table[6]


def test_a_long_table_keeps_its_worst_pairs():
    table = build_metric_table(layers(*map(float, range(300, 0, -1)))).lines
    assert len(table) == 103 and table[1].startswith("conv201") and "worst 100 of 300" in table[-1]
    assert table[-2].split() == ["mean", "150.50"]


@given(st.lists(st.tuples(*[st.sampled_from(["x", "y", "x (2)", "\x01", r"\x01"])] * 2), max_size=6))
def test_no_two_titles_are_alike(names):
    titles = distinct_titles([(title, Result(path, "b", None, "equal")) for title, path in names])
    assert len(set(titles)) == len(names)


@pytest.fixture
def suite():
    for folder in "ab":
        save(f"{folder}/same.png", noise())
        save(f"{folder}/{HOSTILE}", noise(seed=ord(folder)))
        save(f"{folder}/only-{folder}.png", noise())
        save(f"{folder}/wrecked.png", noise())
    os.truncate("b/wrecked.png", 99)
    imgops.run("compare", "a", "b", report=["report.html", "summary.md"], junit="junit.xml", tolerance=1.5, jobs=1)


def test_junit(suite):
    [cases] = ElementTree.parse("junit.xml").getroot()
    outcomes = {case.get("name"): [child.tag for child in case] for case in cases}
    assert cases.attrib.items() >= {"name": "imgops compare a b", "tests": "5", "failures": "3", "errors": "1"}.items()
    assert outcomes["same.png"] == [] and outcomes["wrecked.png"] == ["error"]
    assert outcomes[HOSTILE.replace("\x01", r"\x01")] == outcomes["only-b.png"] == ["failure"]
    assert {case.get("classname") for case in cases} == {"imgops compare a b"}


def test_junit_has_the_metrics_of_a_pair_that_passes():
    case = Case("conv1", judged("equal", sqnr=41.5, metrics=("sqnr",)), Options())
    root = ElementTree.fromstring(junit.render(["a", "b"], [case]))
    assert root.find(".//property").attrib == {"name": "sqnr", "value": "41.5"}
    assert "SQNR 41.50 dB" in root.findtext(".//system-out")


def test_markdown_lists_the_failures_under_the_whole_command(suite):
    summary = Path("summary.md").read_text("utf-8")
    assert "4 of 5 failed" in summary and "`imgops compare a b --tolerance 1.5`" in summary
    assert "| **removed** | `only-a.png` |" in summary and "same.png" not in summary


def test_reports_replace_only_their_own(suite):
    imgops.run("compare", "a/same.png", "b/same.png", report=["report.html", "summary.md"], junit="junit.xml")
    assert all("All 1 passed" in Path(name).read_text("utf-8") for name in ("report.html", "summary.md"))
    Path("mine.md").write_text("# Notes")
    with pytest.raises(imgops.ImgopsError, match="--overwrite"):
        imgops.run("compare", "a", "b", report="mine.md")


@given(st.text("`|*_<>[]()!&#@\\a:", min_size=1).filter(lambda name: "\\|" not in name))
def test_a_name_stays_text_in_markdown(name):
    summary = markdown.render(["a", "b"], Options(), [Case(name, judged(), Options())])
    tokens = MarkdownIt().enable("table").parse(summary)
    *_, cell, details = (token.children for token in tokens if token.type == "inline")
    assert [(each.type, each.content) for each in cell] == [("code_inline", name)]
    assert details[0].content == "5 of 100 pixels differ (5%)"


def test_markdown_fits_a_comment_and_says_what_it_left_out():
    cases = [Case(f"{n}{'é' * 5000}", judged(), Options()) for n in range(500)]
    summary = markdown.render(["a", "b"], Options(), cases)
    assert len(summary.encode()) < 65_536 and f"{500 - summary.count('**different**')} more are not listed" in summary
