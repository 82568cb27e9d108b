"""Pages for antialiasing.py: one template in many looks, rendered by Chromium with noise and with regressions."""

import base64
import os
import random
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from playwright.sync_api import Browser, Playwright, sync_playwright

HERE = Path(__file__).resolve().parent
TEMPLATE = jinja2.Template((HERE / "antialiasing.html").read_text(encoding="utf-8"))
PHOTO = "data:image/png;base64," + base64.b64encode((HERE.parent / "sample_images/before.png").read_bytes()).decode()
Look = dict[str, Any]

# Debian has these in fonts-dejavu, -liberation, -noto-core, -open-sans, -lato, -roboto-unhinted, -inter, -firacode
# and -crosextra-carlito.
FONTS = {
    "tuning": ["Liberation Sans", "DejaVu Sans", "Liberation Serif", "Noto Sans", "Roboto", "DejaVu Serif", "Lato"],
    "held-out": ["Open Sans", "Inter", "Noto Serif", "Carlito", "Liberation Sans", "DejaVu Sans Condensed"],
}
FIXED_FONTS = {"tuning": ["DejaVu Sans Mono", "Liberation Mono"], "held-out": ["Noto Sans Mono", "Fira Code"]}
COLOURS = ("paper", "ink", "faint", "other_faint", "link", "rule", "stripe", "shadow")
THEMES = [
    ("#ffffff", "#212529", "#6c757d", "#98a0a8", "#0b5ed7", "#dee2e6", "#f2f4f6", "#0003"),
    ("#14171f", "#e4e8f0", "#939bab", "#687080", "#6cb0ff", "#333a48", "#1f2430", "#000c"),
    ("#fbf3e0", "#40342a", "#85745f", "#b09f8a", "#b3421a", "#e0d2b4", "#f1e6cc", "#4323"),
    ("#123c48", "#f0fafa", "#9cc4c8", "#70989c", "#ffd166", "#2f5d69", "#1b4955", "#0008"),
    ("#eaf2fb", "#000000", "#556270", "#556fa8", "#6b21a8", "#c5d3e3", "#dde8f5", "#0004"),
]
ACCENTS = [(13, 110, 253), (25, 135, 84), (200, 50, 70), (111, 66, 193), (190, 100, 10)]
TITLES = [("Recent orders", "Recent orbers"), ("Team members", "Team menbers"), ("Fleet status", "Fleet statue")]
SENTENCES = ["Deliveries resume on 14 June; until then,", "Your quota is nearly full. To keep syncing,"]
LABELS = ["Shipping", "Warehouse", "Insurance", "Packaging", "Customs", "Returns", "Fuel (jet)", "Quality"]
LOOKALIKES = ["38", "56", "08", "17", "68", "89", "49", "23", "06", "27"]

# What another machine might use: fontconfig's settings, and Chromium's flags.
RASTERIZERS = {
    "plain": ({"hintstyle": "hintslight", "rgba": "none"}, []),
    "unhinted": ({"hintstyle": "hintnone", "rgba": "none"}, []),
    "lcd": ({"hintstyle": "hintslight", "rgba": "rgb"}, []),
    "gpu": (
        {"hintstyle": "hintslight", "rgba": "none"},
        ["--enable-gpu-rasterization", "--ignore-gpu-blocklist", "--use-angle=swiftshader"],
    ),
}


class Shot(NamedTuple):
    changes: Look
    rasterizer: str = "plain"


def look_of(group: str, number: int) -> Look:
    """A page's fonts, colours and words, always the same for a group and a number."""
    dice, fonts = random.Random(f"{group} {number}"), FONTS[group]
    font, (title, misspelt) = fonts[number % len(fonts)], dice.choice(TITLES)
    digit, lookalike = dice.sample(dice.choice(LOOKALIKES), 2)
    total = f"{dice.randint(1, 9)},{dice.randint(1, 9)}{{}}{dice.randint(0, 9)}.{dice.randint(10, 99)}"
    accent = dice.choice(ACCENTS)
    return dict(
        zip(COLOURS, THEMES[number % len(THEMES)], strict=True),
        density=2 if number % 4 == 3 else 1,
        article=number % 3 == 2,
        photo=PHOTO,
        font=font,
        table_font=dice.choice([font, font, *FIXED_FONTS[group]]),
        size=dice.randint(12, 16),
        accent=f"rgb{accent}",
        darker_accent=f"rgb{tuple(round(0.9 * each) for each in accent)}",
        banner=dice.random() < 0.5,
        card_width=dice.randint(300, 460),
        radius=dice.choice([4, 6, 8]),
        title=title,
        misspelt=misspelt,
        sentence=dice.choice(SENTENCES),
        link_text=dice.choice(["change your plan", "ask the help desk"]),
        stop=".",
        labels=dice.sample(LABELS, 4),
        amounts=[total.format(digit), *(f"{dice.uniform(10, 999):.2f}" for _ in range(3))],
        other_total=total.format(lookalike),
        action=dice.choice(["Confirm", "Export", "Sign in"]),
        icon="M3 9l4 5 8-10",
        chart=" ".join(f"{2 + 29 * step},{dice.randint(4, 40)}" for step in range(6)),
        note=dice.choice(["Last saved at 09:41", "Totals include a fee of 3%"]),
        arc=dice.randint(90, 200),
    )


def shots_of(look: Look) -> dict[str, Shot]:
    """The page itself, the same page rendered otherwise (noise/), and the page changed (real/)."""

    def styled(css: str) -> Shot:
        return Shot({"css": css})

    def with_total(total: str) -> Look:
        return {"amounts": [total, *look["amounts"][1:]]}

    total, digit = look["amounts"][0], with_total(look["other_total"])
    shift = {"css": "main { transform: translateX(.25px) }"}
    return {
        "base": Shot({}),
        "noise/hinting-none": Shot({}, "unhinted"),
        "noise/lcd-text": Shot({}, "lcd"),
        "noise/gpu-raster": Shot({}, "gpu"),
        "noise/geometric-precision": styled("* { text-rendering: geometricPrecision }"),
        "noise/shift-x-0.25": Shot(shift),
        "noise/shift-x-0.5": styled("main { transform: translateX(.5px) }"),
        "noise/shift-y-0.3": styled("main { transform: translateY(.3px) }"),
        "noise/svg-shift-0.4": styled("svg > * { transform: translate(.4px, .4px) }"),
        "noise/layer-shift-0.3": styled(".card { will-change: transform; transform: translate(.3px, .3px) }"),
        "noise/layer-rotated-0.01deg": styled(".card { will-change: transform; transform: rotate(.01deg) }"),
        "noise/lcd-under-shift": Shot(shift, "lcd"),
        "noise/layout-shift-0.4": styled("main { position: relative; left: .4px }"),
        "real/digit": Shot(digit),
        "real/digit-under-shift": Shot(digit | shift),
        "real/digit-under-lcd": Shot(digit, "lcd"),
        "real/digit-under-hinting": Shot(digit, "unhinted"),
        "real/letter": Shot({"title": look["misspelt"]}),
        "real/e-to-c": Shot({"note": look["note"].replace("e", "c", 1)}),
        "real/i-to-l": Shot({"sentence": look["sentence"].replace("i", "l", 1)}),
        "real/comma-to-dot": Shot(with_total(total.replace(",", "."))),
        "real/minus-sign": Shot(with_total("-" + total)),
        "real/full-stop-lost": Shot({"stop": ""}),
        "real/icon": Shot({"icon": "M4 4l10 10m0-10L4 14"}),
        "real/arc-longer": Shot({"arc": look["arc"] + 4}),
        "real/text-colour": Shot({"faint": look["other_faint"]}),
        "real/text-colour-under-shift": Shot({"faint": look["other_faint"]} | shift),
        "real/text-a-tenth-paler": styled(f"td {{ color: color-mix(in srgb, {look['ink']} 90%, {look['paper']}) }}"),
        "real/button-shade": styled(f"button {{ background: {look['darker_accent']} }}"),
        "real/button-moved-2px": styled("button { position: relative; left: 2px }"),
        "real/note-lowered-2px": styled("small { position: relative; top: 2px }"),
        "real/radius-lost": styled("button { border-radius: 0 }"),
        "real/shadow-lost": styled(".card { box-shadow: none }"),
        "real/underline-lost": styled("a { text-decoration: none }"),
        "real/borders-lost": styled("td { border-color: transparent }"),
        "real/zebra-lost": styled("tr { background: none !important }"),
        "real/bold": styled("tr:first-child td:first-child { font-weight: bold }"),
        "real/italic": styled("small { font-style: italic }"),
        "real/line-thicker": styled("polyline { stroke-width: 2.3 }"),
    }


def launch(playwright: Playwright, rasterizer: str, folder: Path) -> Browser:
    settings, flags = RASTERIZERS[rasterizer]
    edits = "".join(f'<edit name="{name}"><const>{value}</const></edit>' for name, value in settings.items())
    config = folder / f"{rasterizer}.conf"
    config.write_text(
        f"<fontconfig><include>/etc/fonts/fonts.conf</include><match>{edits}</match>"
        f'<match target="font">{edits}</match></fontconfig>'
    )
    environment = {**os.environ, "FONTCONFIG_FILE": str(config)}
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags, env=environment)


def render(group: str, pages: int, folder: Path) -> None:
    """Write FOLDER/PAGE/base.png, noise/*.png and real/*.png, but for those that are there already."""
    folder.mkdir(parents=True, exist_ok=True)
    with sync_playwright() as playwright:
        for rasterizer in RASTERIZERS:
            with launch(playwright, rasterizer, folder) as browser:
                for number in range(pages):
                    look = look_of(group, number)
                    size = {"width": 640, "height": 480 if look["article"] else 300}
                    with browser.new_page(viewport=size, device_scale_factor=look["density"]) as tab:
                        for name, shot in shots_of(look).items():
                            path = folder / f"{number:02}/{name}.png"
                            if shot.rasterizer == rasterizer and not path.exists():
                                tab.set_content(TEMPLATE.render(look | shot.changes))
                                tab.screenshot(path=path)
