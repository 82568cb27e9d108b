"""The words that people bring from ImageMagick, OpenCV, numpy and gdal_calc, and what imgops has in their place.

These are only tables. `cli/suggestions.py` uses them to rewrite a command line that imgops does not take. Words are
looked up by `lookup_key`, so addWeighted, add-weighted and add_weighted are one word.
"""

from collections.abc import Collection
from difflib import get_close_matches
from typing import NamedTuple


class Equivalent(NamedTuple):
    """The imgops command that does what another tool's verb or operator does."""

    # In these arguments, {all} stands for all the operands, {files} for those that are not numbers, {a} and {b} for the
    # first two files, and {0}, {1} and {2} for the first numbers. {white} is the first file's full scale.
    command: str
    default_numbers: tuple[str, ...] = ()  # the numbers to show if the user gave none


def _each(words: str, command: str, *default_numbers: str) -> dict[str, Equivalent]:
    """Return one entry for each of the words."""
    return dict.fromkeys(words.split(), Equivalent(command, default_numbers))


PLAIN_CONVERSION = "convert {all}"  # the one command that an ImageMagick operator can take the place of
EQUIVALENTS: dict[str, Equivalent] = {
    **_each("difference absolutedifference absdifference absdiff", "absdiff {all}"),
    **_each("sub minus minussrc subtract darken", "subtract {all}"),
    **_each("plus add addition brighten", "add {all}"),
    **_each("mul mult times multiply", "multiply {all}"),
    **_each("div dividesrc divide ratio", "divide {all}"),
    **_each("minusdst", "subtract {b} {a}"),
    **_each("dividedst", "divide {b} {a}"),
    **_each("cmp equal equals", "compare {all}"),
    **_each("identify stat stats statistics gdalinfo minmaxloc meanstddev", "info {all}"),
    **_each("magick mogrify translate gdaltranslate copy imwrite", PLAIN_CONVERSION),
    **_each("depth", "convert {files} --dtype uint{0} --mixed scale", "8"),
    **_each("gray grey grayscale greyscale rgb2gray cvtcolor", "convert {files} --gray"),
    **_each("crop", "convert {files} --crop {0}", "0,0,100,100"),
    **_each("align register registration phasecorrelate findtransformecc", "compare {all} --align rigid"),
    **_each("findcontours connectedcomponents regions", "compare {all} --regions"),
    **_each("gdalcalc gdalcalcpy fx expr eval", "calc {all}"),
    **_each("normalize normalise stretch autolevel autocontrast contrast rescale minmax", "normalize {files}"),
    **_each("contraststretch linearstretch", "normalize {files} --percentile 1,99"),
    **_each("zscore standardize", "normalize {files} --method zscore"),
    **_each("invert negate negative bitwisenot not", "subtract 100% {files}"),
    **_each("threshold thresh binarize", "compare {files} {0} --op gt", "50%"),
    **_each("mask bitwiseand and copyto", "multiply {a} {b} --mask"),
    **_each("copyopacity copyalpha", "multiply {a} {b} --to-alpha"),
    **_each("blend mix dissolve", "calc '{0}*a + {1}*b' a={a} b={b}", "0.5", "0.5"),
    **_each("addweighted", "calc '{0}*a + {1}*b + {2}' a={a} b={b}", "0.5", "0.5", "0"),
    **_each("gamma", "calc '{white} * (a/{white})**(1/{0})' a={a}", "2.2"),
    **_each("average avg mean stack", "combine {files} --method mean"),
    **_each("median", "combine {files} --method median"),
    **_each("min minimum", "combine {files} --method min"),
    **_each("max maximum lighten mip", "combine {files} --method max"),
    **_each("sum", "combine {files} --method sum"),
    **_each("std stddev", "combine {files} --method std"),
    **{name: Equivalent(f"compare {{all}} --metrics {name}") for name in ("psnr", "ssim", "rmse", "mae", "deltae")},
    **_each("mse", "compare {all} --metrics rmse"),
}

# ImageMagick's operators, with how many values each takes. The first value of those in OPERATORS_WITH_A_METHOD names
# the operation, as in `-evaluate multiply 2`. Each of the others is itself a key of EQUIVALENTS.
OPERATOR_VALUE_COUNTS = {
    "negate": 0,
    "normalize": 0,
    "autolevel": 0,
    "average": 0,
    "threshold": 1,
    "gamma": 1,
    "depth": 1,
    "contraststretch": 1,
    "linearstretch": 1,
    "evaluate": 2,
    "evaluatesequence": 1,
    "compose": 1,
    "colorspace": 1,
}
OPERATORS_WITH_A_METHOD = ("evaluate", "evaluatesequence", "compose", "colorspace")

_FILTERS = (
    "blur gaussianblur sharpen unsharp denoise erode dilate morphology edge canny rotate flip flop transpose trim "
    "draw annotate montage append equalize equalizehist"
)
# What imgops has no verb or option for, with what the message says instead.
OUT_OF_SCOPE = {
    **dict.fromkeys(_FILTERS.split(), "imgops does arithmetic, and does not filter or draw"),
    **dict.fromkeys(
        ("resize", "resample", "thumbnail", "gdalwarp"),
        "imgops resizes only to give B the size of A, as in imgops absdiff a.png b.png --fit resize -o diff.png",
    ),
}

# Other tools' options that imgops has no use for, with how many values each takes.
NEEDLESS_OPTIONS = {
    "r": 0,
    "recursive": 0,
    "composite": 0,
    "verbose": 0,
    "stats": 0,
    "v": 0,
    "highlightcolor": 1,
    "lowlightcolor": 1,
}

# Options whose nearest equivalent means something else, so that they need a sentence and not just another name.
OPTION_ADVICE = {
    "mask": "--ignore MASK leaves out the pixels where a mask is on; to keep those instead, invert it first with "
    "imgops subtract 100% MASK -o outside.png",
    "weights": "write the weights in a formula, as in imgops calc '0.7*a + 0.3*b' a=one.png b=two.png -o blend.png",
    "depth": "give --dtype uint8 or --dtype uint16, which keeps the result's values and clips those that do not fit",
}

# For each other name of an option: the keywords that it may stand for. The first that the verb takes is meant.
_OPTION_SYNONYMS = {
    **dict.fromkeys(("fuzz", "atol", "tol", "threshold", "thresh", "eps", "epsilon", "delta", "t"), ("tolerance",)),
    **dict.fromkeys(("metric",), ("metrics",)),
    **dict.fromkeys(("out", "outfile", "outdir", "outputdir", "dst", "dest", "diff", "write", "path"), ("output",)),
    **dict.fromkeys(("force", "y", "replace"), ("overwrite",)),
    **dict.fromkeys(("type", "ot", "ddepth", "astype"), ("dtype",)),
    **dict.fromkeys(("of", "ext"), ("format",)),
    **dict.fromkeys(("nodatavalue",), ("nodata",)),
    **dict.fromkeys(("datarange", "maxval"), ("peak",)),
    **dict.fromkeys(("threads", "workers", "njobs", "processes"), ("jobs",)),
    **dict.fromkeys(("axis", "dim"), ("along",)),
    **dict.fromkeys(("gain", "factor", "alpha"), ("scale",)),
    **dict.fromkeys(("bias", "beta"), ("offset",)),
    **dict.fromkeys(("html",), ("report",)),
    **dict.fromkeys(("ignoreregions",), ("ignore",)),
    **dict.fromkeys(("maxdiffpixels",), ("allow",)),
    **dict.fromkeys(("aa", "antialias"), ("antialiasing",)),
    **dict.fromkeys(("grey", "grayscale", "greyscale"), ("gray",)),
    **dict.fromkeys(("roi", "cropborder"), ("crop",)),
    **dict.fromkeys(("ychannel", "testychannel"), ("luma",)),
    **dict.fromkeys(("mode", "normtype"), ("method", "op")),
}

# ImageMagick's metrics under imgops' names. AE, the number of differing pixels, is always printed.
METRICS = {"ae": None, "pae": "max", "mse": "rmse", "dssim": "ssim", "ncc": "cosine"}


def lookup_key(word: str) -> str:
    """Return a verb or an option in lower case, and without its punctuation."""
    return "".join(filter(str.isalnum, word.removeprefix("cv2."))).lower()


def find_our_option(word: str, keywords: Collection[str]) -> str | None:
    """Return the one among these keywords that another tool's option, or a misspelt one, stands for, or None."""
    key = lookup_key(word)
    keywords_by_key = {lookup_key(keyword): keyword for keyword in keywords}
    candidates = [
        keywords_by_key.get(key),
        *_OPTION_SYNONYMS.get(key, ()),
        *(keywords_by_key[match] for match in get_close_matches(key, keywords_by_key, n=1, cutoff=0.8)),
    ]
    return next((keyword for keyword in candidates if keyword in keywords), None)
