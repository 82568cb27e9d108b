"""EXIF in a header, without the cost of importing Pillow where there is none."""

from imgops.spec.header import Metadata


def with_exif(metadata: Metadata, block: bytes | None) -> Metadata:
    """The metadata with an EXIF block, and the orientation that it gives."""
    if not block:
        return metadata
    from imgops.formats.shared import exif  # which imports Pillow

    if metadata.resolution is None:
        own = exif.resolution(block)
        metadata = metadata._replace(resolution=own.resolution, unit=own.unit)
    return metadata._replace(exif=block, orientation=exif.orientation(block))


def exif_block(metadata: Metadata) -> bytes | None:
    """The EXIF block to write, with the prefix that JPEG wants."""
    if not metadata.exif and metadata.orientation == 1:
        return None
    from imgops.formats.shared import exif

    return exif.carried(metadata)
