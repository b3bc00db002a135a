"""Files packed with gzip are unpacked here, and the contents of any compressed file are held to a limit."""

from __future__ import annotations

import gzip
import io
import zlib
from typing import BinaryIO

from keenfit.errors import InputError

GZIP_SIGNATURE = b"\x1f\x8b"

MAX_UNPACKED_BYTES = 1 << 30
ALWAYS_UNPACKED_BYTES = 32 << 20  # so little does no harm, however well it was packed
MAX_GROWTH = 100  # measurements seldom pack to under a twentieth, and a bomb packs to a thousandth

_CHUNK_BYTES = 1 << 20


def check_unpacked(source: str, unpacked_size: int, packed_size: int) -> None:
    """Refuse contents that have grown too much in unpacking."""
    limit = max(packed_size, ALWAYS_UNPACKED_BYTES, min(MAX_GROWTH * packed_size, MAX_UNPACKED_BYTES))
    if unpacked_size > limit:
        raise InputError(
            f"{source} unpacks to more than {limit >> 20} MiB. The limit is {MAX_GROWTH} times the packed size, and "
            f"{MAX_UNPACKED_BYTES >> 20} MiB at most. If you trust the file, store it without compression."
        )


def gunzipped(file: BinaryIO, source: str) -> bytes:
    """Return the contents of a gzip file."""
    contents = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=file) as unpacked:
            while contents.write(unpacked.read(_CHUNK_BYTES)):
                # The check is against what has been read so far, so that a large bomb stops as early as a small one.
                check_unpacked(source, contents.tell(), file.tell())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{source} is a gzip file that is damaged or cut short: {error}") from error
    return contents.getvalue()
