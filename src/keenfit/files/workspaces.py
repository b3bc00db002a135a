"""Workspaces and their patches, from files or as parsed JSON."""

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

MOST_BYTES = 1 << 29  # of JSON, also once it is unzipped
_GZIP = b"\x1f\x8b"
_MOST_COPIED = 1 << 24  # bytes; a copy of a copy doubles the size
_FAULTS = (
    jsonpatch.JsonPatchException,
    jsonpointer.JsonPointerException,
    LookupError,
    TypeError,
    ValueError,
    RecursionError,
)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def specification_of(workspace: Any, what: str) -> Specification:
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
    if (name := os.fspath(source)).lstrip().startswith(("{", "[")) and not os.path.exists(name):
        raise InputError(f"{what} is JSON text. Give the name of its file, or json.loads(text).")
    try:
        with Path(name).expanduser().open("rb") as file:
            contents = (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file).read(MOST_BYTES + 1)
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise InputError(f"{name[:200]} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    if len(contents) > MOST_BYTES:
        raise InputError(f"{name} is larger than {MOST_BYTES >> 20} MiB, the limit for a workspace or its patches.")
    try:
        return json.loads(contents), name
    except RecursionError:
        raise InputError(f"{name} is nested too deeply for a workspace.") from None
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}.{_hint_at(contents)}") from None


def _hint_at(contents: bytes) -> str:
    """Return what the contents of a file that is no valid JSON suggest."""
    if contents.lstrip().startswith(b"<"):
        return " For HistFactory's XML, run pyhf xml2json."
    if bytes(4) in contents:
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
    """None for a single patch. One that was made for another workspace would be applied to the wrong places."""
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


def _unshared(whole: Any, pointer: Any) -> Any:
    """With its own copy of each list and object on the way to this place, so that the user's stay as they are."""
    whole = inner = copy.copy(whole)
    for part in jsonpointer.JsonPointer(pointer).parts[:-1]:
        key = int(part) if isinstance(inner, list) and part.isdecimal() else part
        try:
            inner[key] = inner = copy.copy(inner[key])
        except (LookupError, TypeError):  # applying it will say so
            break
    return whole


def with_settings_placed(operations: list[Any], measurement: int) -> list[Any]:
    """Return a patch in which /parameters are those of this measurement, as they are to pyhf's ``model(patches=)``."""

    def placed(pointer: Any) -> Any:
        is_setting = isinstance(pointer, str) and pointer.split("/")[:2] == ["", "parameters"]
        return f"/measurements/{measurement}/config{pointer}" if is_setting else pointer

    return [
        {**one, **{key: placed(one[key]) for key in ("path", "from") if key in one}} if isinstance(one, dict) else one
        for one in operations
    ]


def patched(workspace: Any, operations: list[Any], what: str) -> Any:
    room = _MOST_COPIED
    for k, operation in enumerate(operations):
        if not isinstance(operation, dict) or not isinstance(operation.get("path"), str):
            raise InputError(f"{what} is no JSON Patch: its operation {k} is not an object with a path.")
        try:
            if operation.get("op") == "copy":
                source = jsonpointer.resolve_pointer(workspace, operation.get("from", ""))
                if (room := room - len(msgspec.json.encode(source, enc_hook=_plain))) < 0:
                    raise ValueError(f"the patch copies more than {_MOST_COPIED >> 20} MiB")
            for key in {"path", "from"} & set(operation):
                workspace = _unshared(workspace, operation[key])
            workspace = jsonpatch.apply_patch(workspace, [operation], in_place=True)
        except _FAULTS as error:
            cause, doing = str(error).partition(" in {")[0][:200], f"{operation.get('op')} {operation['path'][:200]}"
            raise InputError(f"{what} cannot be applied at its operation {k} ({doing}): {cause}.") from None
    return workspace
