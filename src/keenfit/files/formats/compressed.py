"""gzip, and how far the contents of any compressed file may grow."""

from __future__ import annotations

import gzip
import io
import zlib
from typing import BinaryIO

from keenfit.errors import InputError

MAX_UNPACKED_BYTES = 1 << 30
ALWAYS_UNPACKED_BYTES = 32 << 20
MAX_GROWTH = 100  # measurements seldom pack to under a twentieth, and a bomb packs to a thousandth


def check_unpacked(source: str, unpacked_size: int, packed_size: int) -> None:
    limit = max(packed_size, ALWAYS_UNPACKED_BYTES, min(MAX_GROWTH * packed_size, MAX_UNPACKED_BYTES))
    if unpacked_size > limit:
        raise InputError(
            f"{source} unpacks to more than {limit >> 20} MiB. The limit is {MAX_GROWTH} times the packed size, and "
            f"{MAX_UNPACKED_BYTES >> 20} MiB at most. If you trust the file, store it without compression."
        )


def gunzipped(file: BinaryIO, source: str) -> bytes:
    data = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=file) as unpacked:
            while chunk := unpacked.read(1 << 20):
                data.write(chunk)
                # Against what has been read so far, so that a large bomb is stopped as early as a small one.
                check_unpacked(source, data.tell(), file.tell())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{source} is a gzip file that is damaged or cut short: {error}") from error
    return data.getvalue()
