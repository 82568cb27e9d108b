"""Writing JPEG."""

import numpy as np
import simplejpeg

from imgops.core.arrays import Array
from imgops.errors import WriteError
from imgops.io.formats.jpeg.segments import metadata_segments
from imgops.io.formats.shared.encoder import Encoder, WholeEncoder, WriteRequest


def encoder(target: WriteRequest) -> Encoder:
    quality = target.options.quality or 95

    def encode(pages: Array) -> list[bytes | memoryview]:
        samples = pages[0]
        if target.spec.alpha:
            if samples[..., -1].min() < 255:
                raise WriteError(
                    f"{target.name}: JPEG cannot hold transparency; write .png or .tif, or use --alpha-channel drop"
                )
            samples = np.ascontiguousarray(samples[..., :-1])
        space, sampling = ("GRAY", "Gray") if samples.shape[-1] == 1 else ("RGB", "420" if quality <= 95 else "444")
        data = simplejpeg.encode_jpeg(samples, quality, space, sampling, fastdct=False)
        after_jfif = 4 + int.from_bytes(data[4:6])
        return [data[:2], metadata_segments(target.metadata), memoryview(data)[after_jfif:]]

    return WholeEncoder(target.spec, encode)
