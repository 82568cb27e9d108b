"""What `-h` and `--help` say about each verb. The options' own texts are in `core/keywords.py`.

`-h` must fit in 30 lines of 80 columns, which a test checks.
"""

from typing import NamedTuple


class Help(NamedTuple):
    """The help of one verb."""

    summary: str  # its first sentence also appears in the list of verbs
    examples: tuple[tuple[str, str], ...]  # each is (what it is for, the arguments after the verb)
    common_options: tuple[str, ...]  # the keywords of the options that -h lists
    details: str = ""  # only --help shows this


_WRITING = ("output", "overwrite")
_ARITHMETIC = (*_WRITING, "dtype", "scale", "offset", "overflow", "fit", "format", "verify")
_OPERANDS = (
    "A is a file, several files, a pattern, a folder, or - for standard input. B is a file or a folder; two folders "
    "are paired by name. Either may be a number such as 10, 1/3 or 20%, or one for each channel, as in 10,20,30."
)

ABSDIFF = Help(
    "The absolute difference of A and B. It is black where they are equal.",
    (
        ("see what changed", "before.png after.png -o diff.png"),
        ("make faint changes visible", "before.png after.png --scale 10 -o diff.png"),
        ("each frame against one background", "frames/ background.png -o moving/"),
    ),
    _ARITHMETIC,
    _OPERANDS,
)
SUBTRACT = Help(
    "Subtract B from A. Results that do not fit the type are clipped and counted.",
    (
        ("remove a dark frame from every image in a folder", "lights/ dark.tif -o clean/"),
        ("invert an image", "100% photo.png -o negative.png"),
        ("keep negative results", "a.png b.png --dtype int16 -o signed.tif"),
    ),
    _ARITHMETIC,
    _OPERANDS,
)
ADD = Help(
    "Add B to A. Results that do not fit the type are clipped and counted.",
    (
        ("brighten by a fifth of full scale", "photo.png 20% -o brighter.png"),
        ("the mean of two images", "a.png b.png --scale 1/2 -o mean.png"),
        ("add 10 to the red of every image in a folder", "photos/ 10,0,0 -o redder/"),
    ),
    _ARITHMETIC,
    _OPERANDS,
)
DIVIDE = Help(
    "Divide A by B. Dividing by an image gives floats, so write a .tif or .npy.",
    (
        ("a ratio", "red.tif green.tif -o ratio.tif"),
        ("a ratio to look at, in which 1 is mid-grey", "a.png b.png --dtype uint8 --scale 128 -o ratio.png"),
        ("halve the brightness", "photo.png 2 -o darker.png"),
    ),
    _ARITHMETIC,
    _OPERANDS,
)
MULTIPLY = Help(
    "Multiply A by a number, a mask or a weight. An 8- or 16-bit B is a weight, whose white means 1.",
    (
        ("brighten by 20%", "photo.png 1.2 -o brighter.png"),
        ("black out what a mask does not cover", "photo.png mask.png -o masked.png"),
        ("transparent cut-outs, such as x.jpg by x_mask.png", "photos/ masks/ --suffix _mask --to-alpha -o cutouts/"),
    ),
    (*_WRITING, "mask", "to_alpha", "dtype", "scale", "format", "verify"),
    f"{_OPERANDS} Use --scale 1 for the plain product of two images.",
)
COMPARE = Help(
    "Say whether B equals A, and where it differs. Exits with 0 if the pair passes, and with 1 if not.",
    (
        ("count the differing pixels, and mark them in red", "before.png after.png -o diff.png"),
        ("two folders, with an HTML report", "expected/ actual/ --tolerance 2 --report report.html"),
        ("threshold: a mask of where A is above a value", "scan.png 50% --op gt -o mask.png"),
    ),
    ("output", "tolerance", "allow", "ignore", "metrics", "report", "op", "json"),
    f"{_OPERANDS}\n\nWithout --op it gives a verdict on each pair, and -o writes an image that highlights the "
    "differences of each pair that fails. With --op it writes a mask, and exits with 0. Its other name is diff.",
)
NORMALIZE = Help(
    "Stretch the contrast of A. Other methods standardize it or correct it by a flat field.",
    (
        ("stretch from the darkest to the brightest value", "photo.png -o stretched.png"),
        ("an 8-bit preview that ignores outliers", "frame.tif --percentile 1,99 --dtype uint8 -o view.png"),
        ("zero mean and unit variance", "photos/ --method zscore --format npy -o train/"),
    ),
    (*_WRITING, "method", "percentile", "dtype", "per_channel", "shared"),
)
CONVERT = Help(
    "Write the same image in another format or type. The output's extension chooses the format.",
    (
        ("one file", "photo.png -o photo.jpg"),
        ("from 16 to 8 bits, with the same brightness", "scan.tif --dtype uint8 --mixed scale -o scan.png"),
        ("the green channel of every image in a folder", "photos/ --select c=G --format tif -o green/"),
    ),
    (*_WRITING, "format", "quality", "dtype", "mixed", "select", "crop", "gray"),
    "--dtype keeps the values as they are, and is refused if that would clip any.",
)
ACCEPT = Help(
    "Make new screenshots the baselines. It copies each file of NEW that was added or differs into BASELINE.",
    (
        ("see what would change", "baseline/ shots/ --dry-run"),
        ("accept some of the changes", "baseline/ shots/ --include 'billing*'"),
        ("accept all, and remove baselines that NEW lacks", "baseline/ shots/ --prune"),
    ),
    ("include", "exclude", "prune", "dry_run", "tolerance", "antialiasing", "rules"),
    "It judges each pair as compare does, with the same options. It is the one verb that replaces an input.",
)
CALC = Help(
    "Compute a formula for every pixel. It has + - * / // % **, comparisons, and functions such as abs, min, max, "
    "clip, sqrt and where.",
    (
        ("blend two images", "'0.7*a + 0.3*b' a=one.png b=two.png -o blend.png"),
        ("a ratio of two bands", "'(n - r) / (n + r)' n=nir.tif r=red.tif -o ndvi.tif"),
        ("keep the bright pixels of every image in a folder", "'where(f > 200, f, 0)' f=frames/ -o bright/"),
    ),
    (*_WRITING, "dtype", "mixed", "format", "verify"),
    'The formula may also use and, or, not, x[3] or x["nir"] for a channel, the constant nan, and round, floor, exp, '
    "log, asinh and isnan. No intermediate value overflows. An operand is a file, a folder or a number, and the first "
    "that is not a number gives the metadata and the outputs' names.",
)
COMBINE = Help(
    "Make one image out of many. That is their mean, median, maximum and so on.",
    (
        ("the mean of some images", "a.png b.png c.png -o mean.png"),
        ("the median of a folder", "frames/ --method median -o background.png"),
        ("a maximum projection of each stack", "stacks/ --method max --along z -o projections/"),
    ),
    (*_WRITING, "method", "along", "sigma_clip", "align", "dtype", "verify"),
    "All the files give one result. With --along, or for a single stack, each file is reduced along an axis.",
)
INFO = Help(
    "Show each file's format, size, type, statistics and metadata.",
    (
        ("one file", "photo.png"),
        ("every image in a folder, as JSON", "photos/ --json"),
        ("the mean and deviation of each channel, over a folder", "photos/ --shared --per-channel"),
    ),
    ("per_channel", "shared", "select", "json"),
)
