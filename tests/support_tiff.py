"""What the tests of TIFF share."""

from contextlib import closing

import numpy as np
import rasterio
from support import read_options

from imgops.core.arrays import full_region
from imgops.core.inputs import InputFile
from imgops.core.options import WriteOptions
from imgops.io.formats import open_encoder, open_source, read_header
from imgops.io.formats.shared.encoder import WriteRequest

GRID = rasterio.Affine(10, 0, 500000, 0, -10, 4000000)


def header_of(name, **options):
    return read_header(InputFile(name, name), read_options(**options))


def view(name, which, **options):
    """All of a file's "mask" or "premultiplied" samples."""
    with closing(open_source(InputFile(name, name), read_options(**options))) as source:
        part = getattr(source, which)
        return part.reader()(full_region(part.header.spec.shape))


def gdal_write(name, bands, *, valid=None, inside=True, attributes=(), driver="GTiff", **options):
    """Write C×H×W samples with GDAL. `valid` is its mask, and attributes are such as scales."""
    count, height, width = bands.shape
    options = {"crs": "EPSG:32633", "transform": GRID} | options
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=inside),
        rasterio.open(name, "w", driver, width, height, count, dtype=bands.dtype, **options) as file,
    ):
        file.write(bands)
        if valid is not None:
            file.write_mask(np.array(valid, bool))
        for key, value in dict(attributes).items():
            setattr(file, key, value)
    return bands


def rewrite(a, name, samples, *, spec=(), missing=None, kept=(), **options):
    """Give the writer pages × rows × columns × channels in its smallest bands, with the header of the file `a`."""
    header = header_of(a)
    result = header.spec._replace(shape=samples.shape, dtype=samples.dtype.name, **dict(spec))
    encoder = open_encoder(
        WriteRequest(
            name, "tif", result, header.metadata, WriteOptions(**options), source_spec=header.spec, kept=dict(kept)
        )
    )
    pages, rows, columns, _ = samples.shape

    def bands():
        for page in range(pages):
            for top in range(0, rows, encoder.row_multiple):
                region = slice(page, page + 1), slice(top, min(top + encoder.row_multiple, rows)), slice(0, columns)
                if missing is not None:
                    encoder.mark_missing(region, missing[region])
                yield encoder.pack(region, samples[region])

    with open(name, "w+b") as file:
        encoder.write(file, bands())
