"""`accept`, and the rules that it shares with a verdict."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import noise, save, tree
from support_batch import command, records, refused

import imgops
from imgops.commands import accept

GREY = np.full((10, 20, 3), 100, "uint8")
posix = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")


def changed(*places):
    """GREY, with the pixels at these x and y three levels brighter."""
    picture = GREY.copy()
    for x, y in places:
        picture[y, x] += 3
    return picture


@pytest.fixture
def shots():
    for name in ("gone", "home", "same"):
        save(f"baseline/{name}.png", GREY)
    save("shots/home.png", changed((3, 2)))
    save("shots/same.png", GREY, compress_level=0)
    save("shots/sub/new.png", noise())


def test_it_copies_what_fails_or_is_added_and_prunes_only_if_asked(shots):
    expected = tree("baseline") | {name: tree("shots")[name] for name in ("home.png", "sub/new.png")}
    assert command("accept baseline shots").lines == [
        "replaced: baseline/home.png (1 of 200 pixels differ (0.5%))",
        "added: baseline/sub/new.png",
        "kept baseline/gone.png, which is no longer made; --prune removes it",
        "1 equal, 1 replaced, 1 added, 1 kept",
    ]
    assert tree("baseline") == expected
    results = imgops.run("accept", "baseline", "shots", prune=True, jobs=1)
    assert [(each.message, each.output) for each in results if each.output] == [("removed", "baseline/gone.png")]
    command("compare baseline shots")


def test_a_dry_run_judges_but_changes_nothing(shots):
    before = tree()
    summary = command("accept baseline shots --prune --dry-run --tolerance 3").lines[-1]
    assert summary == "1 equal, 1 passed, 1 would be added, 1 would be removed" and tree() == before


def test_the_first_run_makes_the_baseline(shots):
    command("accept first shots")
    assert tree("first") == tree("shots")


def test_a_copy_is_synced_before_it_replaces_the_baseline(shots, monkeypatch):
    old, at_sync = Path("baseline/home.png").read_bytes(), []
    monkeypatch.setattr(
        os, "fsync", lambda file: at_sync.append((os.fstat(file).st_size, Path("baseline/home.png").read_bytes()))
    )
    command("accept baseline shots --include home*")
    assert at_sync == [(os.path.getsize("shots/home.png"), old)]


@pytest.mark.parametrize("bad", ["home.png", "sub/new.png"])
def test_a_cut_file_is_not_copied_and_stops_pruning_but_not_the_rest(shots, bad):
    os.truncate(f"shots/{bad}", 60)
    expected = tree("baseline") | {name: tree("shots")[name] for name in {"home.png", "sub/new.png"} - {bad}}
    assert bad in command("accept baseline shots --prune", code=2).stderr
    assert tree("baseline") == expected


def test_a_baseline_with_a_sidecar_is_not_pruned(shots):
    Path("baseline/gone.pgw").write_text("1\n0\n0\n-1\n0\n0\n")
    assert "baseline/gone.png: has a sidecar" in command("accept baseline shots --prune", code=2).stderr
    assert {"gone.png", "gone.pgw"} <= tree("baseline").keys()


def test_a_baseline_that_cannot_be_removed_stops_the_pruning(shots, monkeypatch):
    def remove(path, real=os.remove):
        if os.path.basename(path) == "gone.png":
            raise PermissionError(13, "Permission denied")
        real(path)

    save("baseline/later.png", GREY)
    monkeypatch.setattr(os, "remove", remove)
    assert "gone.png: cannot be removed" in command("accept baseline shots --prune", code=2).stderr
    assert {"gone.png", "later.png"} <= tree("baseline").keys()


def test_a_file_that_changes_after_it_was_judged_is_not_copied(shots, monkeypatch):
    monkeypatch.setattr(accept, "require_decodable", lambda batch, job, file: os.truncate(file.path, 60))
    before = tree("baseline")
    assert "changed" in command("accept baseline shots", code=2).stderr and tree("baseline") == before


def test_what_is_refused(shots):
    os.mkdir("empty")
    refused("accept baseline empty --prune", "no image")
    refused("accept baseline empty --prune --include gone*", "no image")
    refused("accept baseline shots --prune --include typo*", "--include")
    refused("accept shots shots/sub --prune", "in the other")
    refused("accept baseline/home.png shots", "not a folder")
    save("tiffs/home.tif", GREY)
    refused("accept baseline tiffs --prune", "tiffs/home.tif", "extension")


@posix
def test_links_lead_to_no_loss(shots):
    save("shared/logo.png", GREY)
    os.symlink("../shared", "baseline/linked")
    os.remove("baseline/home.png")
    os.symlink("same.png", "baseline/home.png")
    kept = tree("shared"), tree("baseline")["same.png"]
    command("accept baseline shots --prune")
    assert (tree("shared"), tree("baseline")["same.png"]) == kept
    command("compare baseline shots --exclude linked/*")


@posix
def test_a_link_is_judged_after_the_baseline_that_it_leads_to_and_keeps_it(shots):
    for link, target in (("about.png", "home.png"), ("contact.png", "gone.png")):
        os.symlink(target, f"baseline/{link}")
        save(f"shots/{link}", GREY)
    assert "kept baseline/gone.png, as baseline/contact.png is a link to it" in (
        command("accept baseline shots --prune").lines
    )
    command("compare baseline shots --exclude gone.png")


@posix
def test_a_screenshot_that_is_no_image_any_more_costs_no_baseline(shots):
    save("baseline/mobile/home.png", GREY)
    os.symlink("unmounted", "shots/mobile")
    os.rename("baseline/gone.png", "baseline/bare")
    Path("shots/bare").touch()
    command("accept baseline shots --prune")
    assert {"bare", "mobile/home.png"} <= tree("baseline").keys()


def test_the_filters_can_pick_only_what_is_to_be_pruned(shots):
    expected = {name: tree("baseline")[name] for name in ("home.png", "same.png")}
    command("accept baseline shots --prune --include gone*")
    assert tree("baseline") == expected


@pytest.mark.parametrize("flags", ["", "--dry-run"])
def test_a_file_in_the_way_is_named_and_stays(shots, flags):
    Path("baseline/sub").write_text("notes")
    assert "in the way" in command(f"accept baseline shots {flags}", code=2).stderr
    assert tree("baseline")["sub"] == b"notes"


def test_a_mask_among_the_baselines_is_not_pruned(shots):
    save("baseline/clock.png", np.eye(10, 20, dtype="uint8") * 255)
    Path("rules.toml").write_text('[[rule]]\nmatch = "no such page"\nignore = ["baseline/clock.png"]')
    command("accept baseline shots --prune --rules rules.toml")
    assert list(tree("baseline")) == ["clock.png", "home.png", "same.png", "sub/new.png"]


def differing(rules, flags="", code=1):
    """For the pairs `about` and `home`, in which two pixels differ: how many count, and whether each passes."""
    for name in ("about.png", "pages/home.png"):
        save(f"a/{name}", GREY)
        save(f"b/{name}", changed((3, 2), (15, 7)))
    Path("ci").mkdir(exist_ok=True)
    Path("ci/rules.toml").write_text("".join(f'[[rule]]\nmatch = "{glob}"\n{keys}\n' for glob, keys in rules))
    found = records(f"compare a b --rules ci/rules.toml {flags}", code=code)
    return [(each["differing"], each["status"] == "equal") for each in found]


def test_rules_outrank_flags_and_later_ones_win():
    assert differing([("home*", "tolerance = 2")], "--tolerance 3") == [(0, True), (2, False)]
    assert differing([("*", "tolerance = 2"), ("pages/*", "tolerance = 3")]) == [(2, False), (0, True)]
    assert differing([("home*", 'require = ["max<=2"]')], "--allow 2") == [(2, True), (2, False)]


def test_a_rule_can_turn_antialiasing_off():
    differing([("home*", "antialiasing = false")])
    found = records("compare a b --rules ci/rules.toml --antialiasing", code=1)
    assert ["forgiven" in each for each in found] == [True, False]


def test_a_rule_can_take_back_a_requirement():
    assert differing([("*", 'require = "max<=3"'), ("home*", "require = []")]) == [(2, True), (2, False)]


def test_rules_may_start_with_a_byte_order_mark():
    differing([])
    Path("notepad.toml").write_text('[[rule]]\nmatch = "*"\ntolerance = 3', "utf-8-sig", newline="\r\n")
    command("compare a b --rules notepad.toml")


def test_ignore_adds_up_and_its_masks_lie_beside_the_rules():
    save("ci/clock.png", (changed((15, 7)) > 100) * np.uint8(255))
    assert differing([("home*", 'ignore = ["clock.png"]')], "--ignore 3,2,1,1") == [(1, False), (0, True)]
    refused("compare a/about.png b/about.png --rules ci/rules.toml -f -o ci/clock.png", "is an input")


def test_a_rules_scales_lie_beside_it_too():
    save("a.npy", np.float32([[1, 20]]))
    save("b.npy", np.int8([[2, 2]]))
    save("ci/scales.npy", np.float32([0.5, 10]))
    Path("ci/rules.toml").write_text('[[rule]]\nmatch = "*"\nquant_b = ["scales.npy", 0]')
    command("compare a.npy b.npy --rules ci/rules.toml --quant-axis 1")


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        ('[[rule]]\nmatch = "*"\nfuzz = 1', "rule 1: there is no key fuzz"),
        ("[[rule]]\nallow = 1", "match ="),
        ('[[rule]]\nmatch = "*"\n[[rule]]\nmatch = "*"\ntolerance = -1', "rule 2"),
        ('[[rule]]\nmatch = "*"\nignore = 5', "rule 1"),
        ('[rule]\nmatch = "*"', "[[rule]]"),
        ("tolerance = 1", "[[rule]]"),
        ("[[rule", "TOML"),
    ],
)
def test_bad_rules_are_refused(text, fragment):
    save("a.png", GREY)
    Path("rules.toml").write_text(text)
    refused("compare a.png a.png --rules rules.toml", "rules.toml", fragment)


@pytest.mark.parametrize(
    ("screenshot", "options"),
    [
        ("a.PNG", "--include *.png"),
        ("a.webp", "--include *.png"),
        ("a.PNG", "--exclude *.PNG"),
        ("a_new.png", "--suffix _new --exclude *_new.png"),
    ],
)
def test_prune_keeps_a_baseline_whose_screenshot_is_only_filtered_out(screenshot, options):
    for name in ("baseline/a.png", "baseline/gone.png", "baseline/z.png", "shots/z.png"):
        save(name, GREY)
    Path("shots", screenshot).write_bytes(Path("baseline/a.png").read_bytes())
    command(f"accept baseline shots --prune {options}")
    assert list(tree("baseline")) == ["a.png", "z.png"]


@posix
@pytest.mark.parametrize("options", ["", "--exclude live.png", "--include old*"])
def test_prune_keeps_every_file_that_a_remaining_baseline_leads_through(options):
    for name in ("baseline/old.png", "baseline/old-alone.png", "shots/live.png"):
        save(name, GREY)
    os.symlink("old.png", "baseline/old-link.png")
    os.symlink("old-link.png", "baseline/live.png")
    command(f"accept baseline shots --prune {options}")
    assert list(tree("baseline")) == ["live.png", "old-link.png", "old.png"]


@posix
def test_two_screenshots_do_not_replace_one_file():
    save("baseline/linux/home.png", GREY)
    os.symlink("linux", "baseline/mac")
    save("shots/linux/home.png", changed((1, 1)))
    save("shots/mac/home.png", changed((2, 2)))
    refused("accept baseline shots", "shots/linux/home.png", "shots/mac/home.png", "--include")
    command("accept baseline shots --include mac/*")
    assert Path("baseline/linux/home.png").read_bytes() == Path("shots/mac/home.png").read_bytes()


@posix
def test_two_screenshots_may_share_a_baseline_that_both_pass():
    save("baseline/linux/home.png", GREY)
    os.symlink("linux", "baseline/mac")
    save("shots/linux/home.png", changed((1, 1)))
    save("shots/mac/home.png", changed((2, 2)))
    assert {record["status"] for record in records("accept baseline shots --tolerance 3")} == {"equal"}
