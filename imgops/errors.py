"""The exceptions that imgops raises. Each takes only its message, so that it survives pickling."""

from collections.abc import Sequence

_MOST_LISTED = 12  # values in a message


class ImgopsError(Exception):
    """The base of all of imgops' errors. The message names the file, the cause and how to fix it."""


class UsageError(ImgopsError, ValueError):
    """An option or operand is invalid, or does not apply."""


class SyntaxMistake(UsageError):
    """A command is not put together as imgops expects. The command line shows how it would be right, if it can."""


class OperandError(ImgopsError, ValueError):
    """The operands do not fit each other or the operation, or are ambiguous."""


class Disagreement(OperandError):
    """The operands differ in size, or in what their numbers mean. A verdict reports this as "different"."""


class ReadError(ImgopsError):
    """An input is missing, damaged, too large or of a kind that is not supported."""


class WriteError(ImgopsError):
    """An output exists already, cannot hold the result or cannot be written."""


class MismatchError(ImgopsError):
    """--verify recomputed the result independently, and got a different result."""


class WorkerError(ImgopsError):
    """A worker process or the cluster failed."""


def list_values(values: Sequence[object]) -> str:
    """Return the first few values, separated by commas, for a message."""
    texts = [f"{value:.10g}" if isinstance(value, float) else str(value) or "(no name)" for value in values]
    if len(texts) > _MOST_LISTED:
        texts[_MOST_LISTED:] = ["..."]
    return ", ".join(texts)
