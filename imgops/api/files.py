"""The functions that read a file into an array, and write one."""

from collections.abc import Sequence
from typing import Any, Unpack

from imgops.api.calls import Operand, as_origin, as_path, checked, computed, opened
from imgops.devices.denormals import keeping_denormals
from imgops.files.claims import Claims
from imgops.files.extension import asked_extension
from imgops.files.publish import Output, exists_error
from imgops.job.write import write_result
from imgops.model import Array
from imgops.resolve import rules
from imgops.spec.header import Input
from imgops.spec.options import ReadOptions, WriteOptions
from imgops.spec.values import PathLike


def claimed(path: PathLike, operands: Sequence[Any], overwrite: bool) -> Output:
    """A place to write that is none of the operands."""
    name = as_path(path)
    output = Claims(lambda: [each for each in operands if isinstance(each, Input)]).claim(name, name)
    if output.replace and not overwrite:
        raise exists_error(name)
    return output


@keeping_denormals
def read(path: Operand, **options: Unpack[ReadOptions]) -> Array:
    """A file's true samples, in RGB order and with any alpha last: H×W, or H×W×C after any outer axes."""
    verb, parsed = checked("read", ReadOptions, options)
    return computed(verb, parsed, [as_origin(path, "the file", parsed)], None)


@keeping_denormals
def write(path: PathLike, array: Operand, **options: Unpack[WriteOptions]) -> None:
    """Write samples in the format of the path's extension, whole or not at all. Replacing needs `overwrite`."""
    verb, parsed = checked("write", WriteOptions, options)
    extension = asked_extension(as_path(path), parsed)
    rules.check_encoding(parsed, extension)
    operands = [as_origin(array, "the array", parsed)]
    output = claimed(path, operands, "overwrite" in parsed)
    with opened(verb, parsed.for_output(extension), operands) as (inputs, settings):
        write_result(inputs, output, extension, settings)
