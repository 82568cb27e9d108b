"""The JUnit file, and the HTML report in a real browser."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support import cli, noise, refused, save

import imgops

HOSTILE = "<img src=x onerror=alert(1)>&\x01'\".png" if os.name == "posix" else "&amp;'.png"


@pytest.fixture
def suite():
    page = np.full((1800, 2600, 3), 240, "uint8")
    for folder in "ab":
        save(f"{folder}/large.png", page)
        save(f"{folder}/same.png", noise())
        save(f"{folder}/{HOSTILE}", noise(seed=ord(folder)))
        save(f"{folder}/only-{folder}.png", noise())
        save(f"{folder}/wrecked.png", noise())
        page[1500, 2000] = 0
    os.truncate("b/wrecked.png", 99)
    cli("compare a b --report report.html --junit junit.xml", code=2)


def test_junit(suite):
    root = ElementTree.parse("junit.xml").getroot()
    outcomes = {case.get("name"): [child.tag for child in case] for case in root.iter("testcase")}
    assert root[0].attrib.items() >= {"tests": "6", "failures": "4", "errors": "1"}.items()
    assert outcomes["same.png"] == [] and outcomes["wrecked.png"] == ["error"]
    assert outcomes[HOSTILE.replace("\x01", r"\x01")] == outcomes["only-b.png"] == ["failure"]


def test_reports_replace_only_their_own(suite):
    cli("compare a/same.png b/same.png --report report.html --junit junit.xml")
    assert "All 1 passed" in Path("report.html").read_text("utf-8")
    Path("mine.html").write_text("<html>")
    refused("compare a b --report mine.html", "--overwrite")
    refused("compare a b --report x --junit x", "both")


def test_the_page_is_bounded_and_says_what_it_left_out(monkeypatch):
    for number in range(12):
        save(f"a/{number}.png", noise((60, 60, 3)))
    save("b.png", noise((60, 60, 3), seed=1))
    monkeypatch.setattr("imgops.report.html.PICTURE_BYTES", 70_000)
    monkeypatch.setattr("imgops.report.html.MOST_FAILURES", 10)
    imgops.run("compare", "a", "b.png", report="report.html", jobs=1)
    page = Path("report.html").read_text("utf-8")
    assert page.count('class="panes"') == 3 and "the pictures of 7 failing pairs" in page and "2 more failures" in page


@pytest.fixture
def page(suite):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not browser:
        pytest.skip("no Chromium is installed, so the report's controls are not tested")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=browser, args=quiet).new_page(
            viewport={"width": 1400, "height": 800}
        )
        trouble = []
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on(
            "request",
            lambda request: (
                request.url.startswith("data:") or request.url.endswith("report.html") or trouble.append(request)
            ),
        )
        page.goto(Path("report.html").resolve().as_uri())
        yield page
        assert not trouble


def test_every_control_in_a_browser(page):
    def listed():
        return page.locator("nav a:visible span").all_text_contents()

    def title():
        return page.inner_text("section:visible h2")

    def figures():
        return page.locator("section:visible figure:visible b").all_inner_texts()

    def colour_at(share):
        """The screen's colour half way down the first window, so far across."""
        box = page.locator("section:visible figure:visible .window").first.bounding_box()
        page.screenshot(
            path="shot.png",
            clip={"x": box["x"] + box["width"] * share, "y": box["y"] + box["height"] / 2, "width": 1, "height": 1},
        )
        return imgops.read("shot.png")[0, 0, :3].tolist()

    name = HOSTILE.replace("\x01", r"\x01")
    assert page.inner_text("h1") == "5 of 6 failed"
    assert listed() == ["wrecked.png", name, "large.png", "only-b.png", "only-a.png", "same.png"]

    page.keyboard.press("j")
    assert title() == f"Different {name}"
    page.click("#next")
    page.click("#next")
    assert title() == "Added only-b.png" and figures() == ["B"]
    page.keyboard.press("k")
    page.click("#previous")
    assert name in title()

    page.click("[data-filter=removed]")
    page.click("[data-filter=equal]")
    assert listed() == ["only-a.png", "same.png"]
    page.click("[data-filter=removed]")
    page.click("[data-filter=equal]")
    page.keyboard.press("/")
    page.keyboard.type("jk")
    assert listed() == [] and page.is_visible("#no-match")
    page.fill("#search", "LARGE")
    page.keyboard.press("Enter")
    page.click("nav a:visible")
    assert title() == "Different large.png" and figures() == ["A", "B", "Highlight"]
    assert "x=2000, y=1500" in page.inner_text("section:visible dl")

    page.click("button[data-view=highlight]")
    page.click("#zoom-change")
    assert figures() == ["Highlight"] and page.inner_text("#zoom-level") == "1600%" and colour_at(0.5) == [255, 0, 0]
    page.click("#zoom-in")
    page.click("#zoom-in")
    page.click("#zoom-out")
    assert page.inner_text("#zoom-level") == "3200%"

    page.click("button[data-view=swipe]")
    page.locator("section:visible .divider").fill("90")
    assert colour_at(0.51) == [240, 240, 240]
    page.locator("section:visible .divider").fill("10")
    assert colour_at(0.51) == [0, 0, 0]  # B's one black pixel, sharp to its edge

    page.click("button[data-view=blink]")
    for side in "aba":
        page.wait_for_selector(f"section.shown figure.{side}", state="visible")
        assert len(figures()) == 1
    page.keyboard.press("b")
    assert figures() == ["A", "B", "Highlight"]

    page.keyboard.press("4")
    page.click("#zoom-level")
    box = page.locator("section:visible .highlight .window").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 100, y)
    page.mouse.up()
    page.mouse.move(x, y)
    assert page.inner_text("#pointer") == "x=1900, y=1500"
    page.mouse.wheel(0, -300)
    page.wait_for_function("document.querySelector('#zoom-level').textContent == '200%'")
    page.click("#zoom-fit")
    assert page.locator("section:visible .highlight .canvas").bounding_box()["height"] == pytest.approx(
        box["height"], abs=1
    )

    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
