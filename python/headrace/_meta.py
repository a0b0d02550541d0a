"""Turns a frame's meta from a dict into JSON, and back."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._arguments import wrong_type
from ._errors import Error, InputError

OneMeta = Mapping[str, Any] | None
Meta = OneMeta | Sequence[OneMeta]
# Under this key, a message describes its sparse and masked arrays.
ARRAYS = "headrace.arrays"


def _plain(value: Any) -> Any:
    """Returns the value in JSON's own types. `json` alone would turn any key into text."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: _plain(item) for key, item in value.items()}
        wrong_type("each key in meta", "a str", next(k for k in value if not isinstance(k, str)))
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return value.item()
    wrong_type("each value in meta", "a str, number, bool, None, list or dict", value)


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def encode_one(meta: OneMeta, arrays: list[dict[str, Any]] | None = None) -> str:
    if meta is None and not arrays:
        return ""
    if not isinstance(meta, Mapping | None):
        wrong_type("meta", "a dict", meta)
    if meta and ARRAYS in meta:
        raise InputError(f"the key {ARRAYS!r} in meta is Headrace's own; choose another")
    try:
        text = _encode(_plain({**(meta or {}), ARRAYS: arrays} if arrays else meta))
        text.encode()
    except InputError:
        raise
    except RecursionError:
        raise InputError("meta is nested too deeply, or contains itself") from None
    except ValueError as error:
        raise InputError(
            f"meta must be JSON, without NaN, infinity or surrogates: {error}"
        ) from None
    return text


def encode(meta: Meta, arrays: list[dict[str, Any]] | None = None) -> str | list[str]:
    """Returns one text for all frames, or a list with one for each."""
    if meta is None and not arrays:
        return ""
    if isinstance(meta, list | tuple):
        return [encode_one(one, arrays) for one in meta]
    return encode_one(meta, arrays)  # type: ignore[arg-type]


def _parse(text: bytes) -> dict[str, Any]:
    try:
        meta = json.loads(text.decode("utf-8"))
    except (ValueError, RecursionError) as error:
        raise Error(f"a frame's meta cannot be read as JSON: {error}") from None
    if not isinstance(meta, dict):
        raise Error("a frame's meta is not a JSON object; fix its sender")
    return meta


def _decode_one(text: bytes) -> dict[str, Any] | None:
    if not text:
        return None
    meta = _parse(text)
    return meta if meta.pop(ARRAYS, None) is None else meta or None


def decode(texts: list[bytes], frames: int) -> list[dict[str, Any] | None]:
    """Returns each frame's own dict, even if they share one text."""
    return [_decode_one(text) for text in (texts if len(texts) > 1 else (texts or [b""]) * frames)]


def described_arrays(texts: list[bytes]) -> Any:
    return _parse(texts[0]).get(ARRAYS) if texts and ARRAYS.encode() in texts[0] else None
