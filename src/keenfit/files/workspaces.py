"""Workspaces and their patches are taken from files or from parsed JSON here, and the patches are applied."""

from __future__ import annotations

import copy
import gzip
import hashlib
import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jsonpatch
import jsonpointer
import msgspec

from keenfit.costs.workspace.schema import PatchSet, Specification, checked
from keenfit.errors import InputError
from keenfit.files.formats.compressed import GZIP_SIGNATURE
from keenfit.files.writing import cause_of

MOST_BYTES = 1 << 29  # of JSON, also once it is unzipped
_MOST_COPIED = 1 << 24  # bytes; a copy of a copy doubles the size
_LONGEST_QUOTATION = 200  # characters of a path or a cause, either of which may hold a whole workspace
_ZEROED_BLOCK = bytes(4)  # JSON in UTF-32 has three NUL bytes in a row
_POINTER_KEYS = ("path", "from")  # of an operation in a patch
_FAULTS = (
    jsonpatch.JsonPatchException,
    jsonpointer.JsonPointerException,
    LookupError,
    TypeError,
    ValueError,
    RecursionError,
)


def _plain(value: Any) -> Any:
    """Return one of NumPy's arrays or numbers, or a mapping, as what JSON can hold."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def specification_of(workspace: Any, what: str) -> Specification:
    """Return parsed JSON as a checked workspace. `what` is its name in messages."""
    try:
        return checked(workspace, Specification, what)
    except InputError:  # it may hold NumPy's arrays or numbers, which take longer
        try:
            plain = msgspec.to_builtins(workspace, enc_hook=_plain)
        except (TypeError, RecursionError) as error:
            raise InputError(f"{what} is not JSON: {error}.") from None
    return checked(plain, Specification, what)


def parsed_json(source: Any, what: str) -> tuple[Any, str]:
    """Return the contents of a file, or an object as plain JSON; and what messages call it."""
    if not isinstance(source, str | os.PathLike):
        return _from_objects(source, what), what
    name = os.fspath(source)
    if name.lstrip().startswith(("{", "[")) and not os.path.exists(name):
        raise InputError(f"{what} is JSON text. Give the name of its file, or json.loads(text).")
    contents = _contents_of(name)
    try:
        return json.loads(contents), name
    except RecursionError:
        raise InputError(f"{name} is nested too deeply for a workspace.") from None
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}.{_hint_at(contents)}") from None


def _contents_of(name: str) -> bytes:
    """Return the bytes of a file, which may be packed with gzip."""
    try:
        with Path(name).expanduser().open("rb") as file:
            is_packed = file.peek(len(GZIP_SIGNATURE)).startswith(GZIP_SIGNATURE)
            stream = gzip.GzipFile(fileobj=file) if is_packed else file
            contents = stream.read(MOST_BYTES + 1)
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise InputError(f"{name[:_LONGEST_QUOTATION]} cannot be read: {cause_of(error)}.") from None
    if len(contents) > MOST_BYTES:
        raise InputError(f"{name} is larger than {MOST_BYTES >> 20} MiB, the limit for a workspace or its patches.")
    return contents


def _hint_at(contents: bytes) -> str:
    """Return what the contents of a file that is no valid JSON suggest."""
    if contents.lstrip().startswith(b"<"):
        return " For HistFactory's XML, run pyhf xml2json."
    if _ZEROED_BLOCK in contents:
        return " It is damaged: it holds a block of NUL bytes."
    is_open = contents.count(b"{") + contents.count(b"[") > contents.count(b"}") + contents.count(b"]")
    return " It may be cut short." if is_open else ""


def _from_objects(source: Any, what: str) -> Any:
    """Return the JSON that pyhf's PatchSet or Patch was made from. Its Workspace is a dictionary already.

    Several patches in a list, as pyhf's ``patches=`` takes them, are applied one after another.
    """
    if isinstance(source, jsonpatch.JsonPatch):
        return list(source)
    if isinstance(source, list | tuple) and all(isinstance(one, jsonpatch.JsonPatch | list) for one in source):
        return [operation for one in source for operation in one]
    if hasattr(source, "patches") and hasattr(source, "metadata"):
        patches = [{"metadata": one.metadata, "patch": list(one)} for one in source.patches]
        return {"metadata": source.metadata, "patches": patches}
    if hasattr(source, "spec") and hasattr(source, "logpdf"):
        raise InputError(
            f"{what} is a model of pyhf, which has no observations. Give pyhf.Workspace.build(model, data)."
        )
    return dict(source) if isinstance(source, Mapping) else source


def patch_set_of(parsed: Any, what: str, workspace: Any) -> PatchSet | None:
    """Return parsed JSON as a patch set, or None if it is a single patch.

    A set that was made for another workspace is refused, since it would be applied to the wrong places.
    """
    if isinstance(parsed, list):
        return None
    patches = checked(parsed, PatchSet, what)
    for method in {"sha256", "md5"} & set(patches.metadata.digests):
        text = json.dumps(workspace, sort_keys=True, ensure_ascii=False, default=_plain).encode(errors="replace")
        if hashlib.new(method, text, usedforsecurity=False).hexdigest() != patches.metadata.digests[method].lower():
            raise InputError(
                f"{what} was made for another workspace: its {method} digest differs. If you have changed the workspace"
                " on purpose, take the digests out of the patch set."
            )
    return patches


def with_settings_placed(operations: list[Any], measurement: int) -> list[Any]:
    """Return a patch in which /parameters are those of this measurement, as they are to pyhf's ``model(patches=)``."""

    def placed(operation: Any) -> Any:
        if not isinstance(operation, dict):
            return operation
        moved = dict(operation)
        for key in _POINTER_KEYS:
            pointer = operation.get(key)
            if isinstance(pointer, str) and pointer.split("/")[:2] == ["", "parameters"]:
                moved[key] = f"/measurements/{measurement}/config{pointer}"
        return moved

    return [placed(operation) for operation in operations]


def patched(workspace: Any, operations: list[Any], what: str) -> Any:
    """Return a workspace with a JSON Patch applied. The user's own is left as it is."""
    copied = 0
    for index, operation in enumerate(operations):
        if not isinstance(operation, dict) or not isinstance(operation.get("path"), str):
            raise InputError(f"{what} is no JSON Patch: its operation {index} is not an object with a path.")
        try:
            copied += _bytes_copied(workspace, operation)
            if copied > _MOST_COPIED:
                raise ValueError(f"the patch copies more than {_MOST_COPIED >> 20} MiB")
            for key in operation.keys() & _POINTER_KEYS:
                workspace = _unshared(workspace, operation[key])
            workspace = jsonpatch.apply_patch(workspace, [operation], in_place=True)
        except _FAULTS as error:
            cause = str(error).partition(" in {")[0][:_LONGEST_QUOTATION]
            doing = f"{operation.get('op')} {operation['path'][:_LONGEST_QUOTATION]}"
            raise InputError(f"{what} cannot be applied at its operation {index} ({doing}): {cause}.") from None
    return workspace


def _bytes_copied(workspace: Any, operation: dict[str, Any]) -> int:
    if operation.get("op") != "copy":
        return 0
    source = jsonpointer.resolve_pointer(workspace, operation.get("from", ""))
    return len(msgspec.json.encode(source, enc_hook=_plain))


def _unshared(workspace: Any, pointer: Any) -> Any:
    """Return a workspace with its own copy of each list and object on the way to this place."""
    workspace = copy.copy(workspace)
    parent = workspace
    for part in jsonpointer.JsonPointer(pointer).parts[:-1]:
        key = int(part) if isinstance(parent, list) and part.isdecimal() else part
        try:
            child = copy.copy(parent[key])
            parent[key] = child
        except (LookupError, TypeError):  # applying the operation will say so
            break
        parent = child
    return workspace
