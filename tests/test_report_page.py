"""The HTML report in Chromium."""

import contextlib
import os
import shutil

import imagecodecs
import numpy as np
import pytest
from support import noise, save

import imgops
from imgops.core.options import Options
from imgops.core.results import Result, Verdict
from imgops.report import html
from imgops.report.cases import Case

HOSTILE = "<img src=x onerror=alert(1)>&#%+'\".png" if os.name == "posix" else "&amp;#%+'.png"
NAMES = ["wrecked.png", HOSTILE, "banner.png", "deep.tif", "tall.png", "only-b.png", "only-a.png", "same.png"]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("report")):
        tall, deep, short = np.full((9000, 600), 240, "uint8"), noise((40, 50), "uint16"), noise((40, 30, 3))
        deep[20, 25] = 1000
        for side in "ab":
            for name in ("same.png", "wrecked.png", f"only-{side}.png"):
                save(f"{side}/{name}", noise())
            save(f"{side}/{HOSTILE}", noise(seed=ord(side)))
            save(f"{side}/tall.png", tall)
            save(f"{side}/deep.tif", deep)
            save(f"{side}/banner.png", short)
            tall[351, 100], tall[8650, 400], deep[20, 25] = 0, 7, 1001
            short = np.vstack([noise((10, 30, 3), seed=1), short])
        os.truncate("b/wrecked.png", 99)
        imgops.run("compare", "a", "b", report="report.html", ignore=(0, 0, 2, 2), allow="0%", jobs=1)
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def chromium():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not path:
        pytest.skip("no Chromium is installed, so the report's controls are not tested")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def tab(chromium):
    return chromium.new_page(viewport={"width": 1400, "height": 800})


@pytest.fixture
def page(tab, report):
    trouble = []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "dialog": lambda dialog: trouble.append(dialog),
        "request": lambda request: request.url.startswith(("data:", "file:")) or trouble.append(request),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.goto(f"{report}?fresh")
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not trouble


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def visit(page, name):
    page.evaluate(
        "name => new Promise(done => { addEventListener('hashchange', done); location.hash = name })", f"pair={name}"
    )


def listed(page):
    return page.locator("nav a:visible span").all_text_contents()


def title(page):
    return page.inner_text("section.shown h2")


def panes(page):
    return page.locator("#viewer figure:visible b").all_inner_texts()


def middle(page, plus=0):
    box = page.locator(".window:visible").first.bounding_box()
    return box["x"] + box["width"] / 2 + plus, box["y"] + box["height"] / 2 + plus


def colour_in_middle(page):
    x, y = middle(page)
    shot = page.screenshot(clip={"x": x + 2, "y": y, "width": 1, "height": 1})
    return imagecodecs.png_decode(shot)[0, 0, :3].tolist()


def shows(page, selector, words):
    page.wait_for_function(
        "([s, words]) => document.querySelector(s).textContent == words", arg=[selector, words], timeout=9000
    )


def test_the_header_has_the_whole_command_and_names_stay_text(page):
    assert page.inner_text("h1") == "7 of 8 failed" and listed(page) == NAMES
    assert page.inner_text("header .command") == "imgops compare a b --allow 0% --ignore 0,0,2,2"
    press(page, "j")
    page.reload()
    assert title(page) == f"Different {HOSTILE}" and "ignored" in page.inner_text("section.shown .note")
    visit(page, "only-b.png")
    assert title(page) == "Added only-b.png" and panes(page) == ["B"]


def test_each_change_of_a_tall_page_is_sharp_and_has_its_values(page):
    visit(page, "tall.png")
    assert page.inner_text("#zoom-change") == "Change 1 of 2"
    press(page, "4 z")
    assert panes(page) == ["Highlight"] and colour_in_middle(page) == [255, 0, 0]
    page.mouse.move(*middle(page))
    shows(page, "#pointer", "x=400, y=8650 · A: 240 · B: 7")
    press(page, "Z 2")
    for position, colour in (("90", 240), ("10", 0)):
        page.locator(".divider").fill(position)
        assert colour_in_middle(page) == [colour] * 3
    knob, window = (page.locator(selector).first.bounding_box() for selector in (".divider", ".window"))
    assert knob["y"] + knob["height"] <= window["y"]


def test_values_are_the_files_own(page):
    visit(page, "deep.tif")
    press(page, "z")
    page.mouse.move(*middle(page))
    shows(page, "#pointer", "x=25, y=20 · A: 1000 · B: 1001")
    assert "Stretched to 8 bits" in page.inner_text("section.shown .note")
    visit(page, "banner.png")
    press(page, "f")
    page.mouse.move(*middle(page, 2))
    pixel = "R={} G={} B={}".format(*noise((40, 30, 3))[15, 15])
    shows(page, "#pointer", f"x=15, y=25 · A: (y=15) {pixel} · B: {pixel}")
    press(page, "z")
    page.mouse.move(*middle(page, 2))
    shows(page, "#pointer", "x=15, y=5 · A: no pixel · B: R={} G={} B={}".format(*noise((10, 30, 3), seed=1)[5, 15]))


def test_the_address_follows_what_is_shown(page):
    page.click("[data-filter=removed]")
    page.click("[data-filter=equal]")
    assert listed(page) == ["only-a.png", "same.png"] and "pair=only-a.png" in page.url
    press(page, "/ S A Enter")
    page.reload()
    assert listed(page) == ["same.png"] and title(page) == "Equal same.png" and "pair=same.png" in page.url
    page.go_back()
    shows(page, "section.shown h2", "Removed only-a.png")
    assert page.input_value("#search") == ""
    visit(page, "gone.png")
    assert page.inner_text("#no-match") == "This report does not list gone.png." and not page.is_visible(
        "section.shown"
    )


def test_the_keyboard_reaches_everything(page):
    press(page, "Tab " * 9)
    assert page.evaluate("document.activeElement.id") == "previous"
    press(page, "j ArrowDown n j k j")
    page.click("#zoom-level")
    press(page, "Shift+ArrowRight Shift+ArrowUp Shift+ArrowUp")
    page.wait_for_function("document.querySelector('#pointer').textContent.startsWith('x=160, y=231')")
    press(page, "+ + - b")
    assert page.inner_text("#zoom-level") == "200%"
    for side in "ba":
        page.wait_for_selector(f"#viewer figure.{side}", state="visible")
    press(page, "b")
    assert panes(page) == ["A", "B", "Highlight"]


def test_the_mouse_pans_and_zooms(page):
    visit(page, "tall.png")
    page.click("#zoom-level")
    x, y = middle(page)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 30, y)
    page.mouse.up()
    page.mouse.move(x, y)
    page.wait_for_function("/^x=(69|70),/.test(document.querySelector('#pointer').textContent)")
    page.mouse.wheel(0, -300)
    shows(page, "#zoom-level", "200%")


def test_the_list_sorts_by_a_metric(page, tmp_path):
    verdicts = [Verdict(False, 9, 9, sqnr=sqnr, metrics=("sqnr",)) for sqnr in (42.0, 17.5, 36.5)]
    results = [Result("a", "b", None, "different", verdict=verdict) for verdict in verdicts]
    cases = [Case(f"conv{number}.npy", result, Options()) for number, result in enumerate(results, start=1)]
    (path := tmp_path / "layers.html").write_text(html.render(["a", "b"], Options(), cases), "utf-8")
    page.goto(path.as_uri())
    page.select_option("#sort", "sqnr")
    assert listed(page) == ["conv2.npy", "conv3.npy", "conv1.npy"] and title(page) == "Different conv2.npy"
    assert page.locator("nav small").all_text_contents() == ["17.50", "36.50", "42.00"]
    assert page.inner_text(".metric") == "SQNR: mean 32.00 dB; worst conv2.npy, 17.50 dB"


def test_a_dark_phone_needs_no_sideways_scrolling(chromium, report):
    page = chromium.new_page(viewport={"width": 360, "height": 740}, color_scheme="dark")
    page.goto(f"{report}#pair=tall.png")
    assert page.evaluate("document.documentElement.scrollWidth") == 360 and panes(page) == ["A", "B", "Highlight"]
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"


def test_without_scripts_every_crop_is_magnified(chromium, report):
    page = chromium.new_page(viewport={"width": 1400, "height": 800}, java_script_enabled=False)
    page.goto(f"{report}#pair=tall.png")
    crops = page.locator("section:target .detail img")
    assert crops.count() == 6 and crops.first.bounding_box()["width"] > 300
