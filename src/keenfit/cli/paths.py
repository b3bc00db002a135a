"""The files that a command reads and writes. They are checked before the fit, so that no work is lost."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from keenfit.cli.options import Shared
from keenfit.errors import InputError
from keenfit.files.formats.parquet_folders import files_matching, is_pattern
from keenfit.files.reading import file_and_object

_FIGURES = ("png", "pdf", "svg", "eps", "jpg", "jpeg", "tif", "tiff", "webp")
_PARQUET = (".parquet", ".parq", ".pq")
_FOR_EACH_FILE = ("plot", "report", "save")  # the options whose path may have {} for the name of the input
_STANDARD_INPUT = 0  # its file descriptor
_DIGITS_IN_A_NAME = 20  # to which the numbers in names are padded, so that run9 sorts before run10


def expanded(files: Sequence[str]) -> list[str]:
    """Return the paths to fit one by one, with the files of each folder or pattern in its place."""
    return [path for file in files for path in _paths_in(file)]


def _paths_in(file: str) -> list[str]:
    """Return the files that a path stands for. A folder or a pattern of Parquet files stays one data set."""
    if not is_pattern(file):
        return [file]
    matches = files_matching(file)
    if any(path.lower().endswith(_PARQUET) for path in (file, *matches)):
        return [file]
    if os.path.isdir(file):
        matches = files_matching(os.path.join(glob.escape(file), "*"))
    if not matches:
        raise InputError(f"There is no file in {file}.")
    return sorted(matches, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(_DIGITS_IN_A_NAME), path))


def for_file(shared: Shared, file: str) -> Shared:
    """Return the options with the file's name in place of {} in the paths of the outputs."""
    path, inner = file_and_object(file)
    stem = "_".join(filter(None, [Path(path.removesuffix(".gz")).stem, (inner or "").replace("/", "_")]))
    paths = {option: path.replace("{}", stem) for option, path in outputs_of(shared, _FOR_EACH_FILE)}
    return replace(shared, **paths)  # type: ignore[arg-type]


def outputs_of(shared: Shared, options: Sequence[str]) -> list[tuple[str, str]]:
    """Return those of these options that were given, each with its path."""
    return [(option, getattr(shared, option)) for option in options if getattr(shared, option) is not None]


def check_paths(files: Sequence[str], shared: Shared, is_alone: bool) -> None:
    """Refuse the outputs of a run over these files, unless each can be written and has a name of its own."""
    for option, path in outputs_of(shared, _FOR_EACH_FILE):
        if not is_alone and "{}" not in path:
            example = Path(path).with_stem("{}")
            raise InputError(f"With several files, --{option} needs {{}} for each one's name: '{example}'.")
    inputs: list[str | int] = []
    outputs = []
    for file in files:
        path, _ = file_and_object(file)
        inputs += [_STANDARD_INPUT] if file == "-" else files_matching(path)
        outputs += outputs_of(for_file(shared, file), _FOR_EACH_FILE)
    check_outputs(inputs, [*outputs, *outputs_of(shared, ["table"])])


def check_outputs(inputs: Sequence[str | int], outputs: Iterable[tuple[str, str]]) -> None:
    """Refuse an output that cannot be written, or that would overwrite an input or another output."""
    being_read = _identities(inputs)
    taken: set[Path] = set()
    for option, path in outputs:
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if being_read & _identities([target]):
            raise InputError(f"--{option} {path} would overwrite the input. Choose another name.")
        if target in taken:
            raise InputError(f"Two outputs would both be written to {path}. Give each its own name.")
        if os.path.isdir(target):
            raise InputError(f"--{option} {path} is a folder.")
        if not os.path.isdir(target.parent):
            raise InputError(f"--{option} {path} is in a folder that does not exist.")
        if option == "plot" and kind_of(path) not in _FIGURES:
            raise InputError(f"--plot {path} must end in one of: {', '.join('.' + kind for kind in _FIGURES)}.")
        taken.add(target)


def _identities(files: Sequence[str | int | Path]) -> set[tuple[int, int]]:
    """Return the device and the inode of each file that exists, which are the same under any of its names."""
    found = set()
    for file in files:
        with contextlib.suppress(OSError):
            status = os.stat(file)
            found.add((status.st_dev, status.st_ino))
    return found


def kind_of(path: str) -> str:
    """Return the ending of a path, without its dot."""
    return Path(path).suffix[1:].lower()
