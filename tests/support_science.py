"""Scientific files for tests, and reading and writing at the seam between a format and the rest of imgops."""

from contextlib import closing
from pathlib import Path

import numpy as np
from astropy.io import fits
from support import read_options
from support_batch import command

from imgops.core.arrays import full_region
from imgops.core.inputs import InputFile
from imgops.core.options import WriteOptions
from imgops.io import formats
from imgops.io.formats.shared.encoder import WriteRequest


def save_fits(name, samples=100, **cards):
    """Write a float32 FITS image. A number gives 4 rows and 6 columns of it."""
    Path(name).parent.mkdir(exist_ok=True)
    fits.writeto(name, _as_image(samples), fits.Header(cards), overwrite=True)


def save_extensions(name, *images, **primary_cards):
    """Write an extension named SCI for each pair of samples and cards."""
    Path(name).parent.mkdir(exist_ok=True)
    extensions = [fits.ImageHDU(_as_image(samples), fits.Header(cards), "SCI") for samples, cards in images]
    fits.HDUList([fits.PrimaryHDU(header=fits.Header(primary_cards)), *extensions]).writeto(name, overwrite=True)


def _as_image(samples):
    return np.full((4, 6), samples, "float32") if np.ndim(samples) == 0 else np.float32(samples)


def fits_result(words, *literal):
    """Run a command under --verify, and return the samples and the header of its FITS result."""
    command(f"{words} --verify -f -o out.fits", *literal)
    return fits.getdata("out.fits", header=True, memmap=False)


def sky(shift=0.0):
    """Return the cards of a plain WCS that is moved by so many columns."""
    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 83.0, "CRVAL2": 20.0}
    return cards | {"CDELT1": -0.001, "CDELT2": 0.001, "CRPIX1": 3 + shift, "CRPIX2": 2.0}


def header_of(name, member=None, **options):
    return formats.read_header(InputFile(name, name, member), read_options(**options))


def samples_of_source(source):
    return source.reader()(full_region(source.header.spec.shape))


def samples_of(name, member=None, **options):
    with closing(formats.open_source(InputFile(name, name, member), read_options(**options))) as source:
        return samples_of_source(source)


def write_result(name, a, samples, spec=(), options=(), **fields):
    """Write pages × rows × columns × channels as a result whose A had this header. `spec` says what has changed."""
    result = a.spec._replace(shape=samples.shape, dtype=samples.dtype.name, **dict(spec))
    target = WriteRequest(
        name, name.rpartition(".")[2], result, a.metadata, WriteOptions(**dict(options)), source_spec=a.spec, **fields
    )
    encoder = formats.open_encoder(target)
    with open(name, "wb") as file:
        encoder.write(file, [encoder.pack(full_region(samples.shape[:3]), samples)])
