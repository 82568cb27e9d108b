"""Reading and writing at the seam between a format and the rest of imgops."""

from contextlib import closing

from imgops import formats
from imgops.formats.shared.protocol import Target
from imgops.model import whole
from imgops.spec.header import Input
from imgops.spec.options import Options


def header_of(name, member=None, **options):
    return formats.read_header(Input(name, name, member), Options(options))


def samples_of_source(source):
    return source.reader()(whole(source.header.form.shape))


def samples_of(name, member=None, **options):
    with closing(formats.open_source(Input(name, name, member), Options(options))) as source:
        return samples_of_source(source)


def write_result(name, a, samples, form=(), options=(), **fields):
    """Write pages × rows × columns × channels as a result whose A had this header. `form` says what has changed."""
    result = a.form._replace(shape=samples.shape, dtype=samples.dtype.name, **dict(form))
    target = Target(name, name.rpartition(".")[2], result, a.metadata, Options(options), source=a.form, **fields)
    encoder = formats.open_encoder(target)
    with open(name, "wb") as file:
        encoder.write(file, [encoder.pack(whole(samples.shape[:3]), samples)])
