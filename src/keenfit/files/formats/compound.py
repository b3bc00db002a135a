"""One stream of a compound file, the container of xls. The layout is that of [MS-CFB]."""

from __future__ import annotations

import struct
from collections.abc import Collection, Sequence

_HEADER, _ENTRY, _SMALL_SECTOR, _SMALL_STREAM = 512, 128, 64, 4096
_SPECIAL = 0xFFFFFFFA  # sector numbers from here on mark the end of a chain, or no sector


def stream_of(data: bytes, names: Collection[str]) -> bytes:
    """The first stream with one of these names, or nothing. Damage raises ValueError, IndexError or struct.error."""
    size = 4096 if data[30] == 12 else 512
    sectors = data[size:]
    directory_start, small_table_start, more = struct.unpack_from("<I8xI4xI", data, 48)
    table_sectors = list(_integers(data[76:_HEADER]))
    while more < _SPECIAL and len(table_sectors) * size <= len(data):
        *listed, more = _integers(sectors[more * size : (more + 1) * size])
        table_sectors += listed
    table = _integers(b"".join(sectors[each * size : (each + 1) * size] for each in table_sectors))

    directory = _chain(sectors, size, table, directory_start)
    entries = list(struct.iter_unpack("<64s52xII4x", directory[: len(directory) // _ENTRY * _ENTRY]))
    for name, start, length in entries:
        if name.decode("utf-16-le", "replace").partition("\0")[0] not in names:
            continue
        if length >= _SMALL_STREAM:
            return _chain(sectors, size, table, start)[:length]
        small_table = _integers(_chain(sectors, size, table, small_table_start))
        return _chain(_chain(sectors, size, table, entries[0][1]), _SMALL_SECTOR, small_table, start)[:length]
    return b""


def _chain(sectors: bytes, size: int, table: Sequence[int], sector: int) -> bytes:
    pieces: list[bytes] = []
    while sector < _SPECIAL:
        if len(pieces) * size > len(sectors):
            raise ValueError("its sectors form a loop")
        pieces.append(sectors[sector * size : (sector + 1) * size])
        sector = table[sector]
    return b"".join(pieces)


def _integers(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(data) // 4}I", data)
