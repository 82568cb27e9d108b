"""Count the wrong verdicts of --antialiasing on pages that Chromium renders with noise and with regressions.

    python benchmarks/antialiasing.py [tuning | held-out] [--pages N] [--odiff PROGRAM]

The rule's constants were chosen on the tuning pages. Look at the held-out ones only to confirm a finished change.
"""

import argparse
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from antialiasing_pages import FONTS, render

import imgops

Passes = Callable[[Path, Path], bool]


def count(name: str, passes: Passes, pairs: list[tuple[Path, Path]]) -> None:
    """Print the pages on which each kind of pair gets the wrong verdict, and the totals."""
    totals, wrong = defaultdict(int), defaultdict(list)
    for base, shot in pairs:
        label = shot.parent.name
        totals[label] += 1
        if passes(base, shot) != (label == "noise"):
            wrong[label, shot.stem].append(base.parent.name)
    print(name)
    for label, mistake in (("real", "regressions pass"), ("noise", "noise pairs fail")):
        kinds = {kind: pages for (its_label, kind), pages in sorted(wrong.items()) if its_label == label}
        print(f"  {sum(map(len, kinds.values()))} of {totals[label]} {mistake}")
        for kind, pages in kinds.items():
            print(f"    {kind}: {' '.join(pages)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("group", choices=FONTS, nargs="?", default="tuning")
    parser.add_argument("--pages", type=int, default=48)
    parser.add_argument("--odiff", metavar="PROGRAM", help="count the wrong verdicts of odiff --antialiasing too")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "imgops-antialiasing"))
    arguments = parser.parse_args()

    folder = arguments.cache / arguments.group
    render(arguments.group, arguments.pages, folder)
    bases = sorted(folder.glob("*/base.png"))[: arguments.pages]
    pairs = [(base, shot) for base in bases for shot in sorted(base.parent.glob("*/*.png"))]
    pairs = [pair for pair in pairs if not imgops.verdict(*pair)]  # nothing is hinted at twice the density

    def odiff_passes(base: Path, shot: Path) -> bool:
        command = [arguments.odiff, base, shot, "--antialiasing"]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0

    count("imgops", lambda base, shot: imgops.verdict(base, shot, antialiasing=True).equal, pairs)
    if arguments.odiff:
        count("odiff", odiff_passes, pairs)


if __name__ == "__main__":
    main()
