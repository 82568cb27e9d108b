"""The format that an output is asked to have."""

import os

from imgops.errors import UsageError, WriteError
from imgops.spec.filetypes import FILE_TYPES, WRITTEN_EXTENSIONS, has_image_extension
from imgops.spec.options import Options


def asked_extension(name: str | None, options: Options) -> str | None:
    """The format that an output file's name or --format asks for."""
    own = os.path.splitext(name)[1][1:].lower() if name else ""
    if name and own not in WRITTEN_EXTENSIONS:
        if "format" in options and not has_image_extension(name):
            return options["format"]
        raise WriteError(
            f"{name}: imgops does not write {f'.{own}' if own else 'a file without an extension'}; "
            "end the name in .png, .tif, .npy or another format's extension, or in / for a folder"
        )
    if (
        own
        and "format" in options
        and not any({own, options["format"]} <= {*kind.extensions} for kind in FILE_TYPES.values())
    ):
        raise UsageError(f"--format {options['format']} contradicts the name {name}; leave it out")
    return own or options["format"]
