"""Types and checks for the arguments that several public functions share.

Every argument is checked here before it reaches `_native`, whose own complaint is only a list of
signatures.
"""

import operator
import os
import reprlib
from collections.abc import Iterable
from typing import Any, Literal, NoReturn

import numpy as np

from . import _native
from ._errors import InputError, WrongTypeError

Memory = Literal["auto", "host", "pinned", "device"]
PinnedAs = Literal["auto", "cpu", "cuda"]
Latency = Literal["normal", "low"]
Require = Literal["rdma", "zero-copy"]
Path = str | os.PathLike[str]
DTYPES = (
    *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool"),
)


def wrong_type(name: str, wanted: str, value: object) -> NoReturn:
    raise WrongTypeError(f"{name} must be {wanted}, not {reprlib.repr(value)}")


def count(name: str, value: int, least: int = 0, bits: int = 31) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        wrong_type(name, "a whole number", value)
    if not least <= number < 2**bits:
        raise InputError(f"{name} must be from {least} to {2**bits - 1}, not {value}")
    return number


def seconds(name: str, value: float) -> float:
    if not hasattr(value, "__float__"):
        wrong_type(name, "a number of seconds", value)
    if not value >= 0:
        raise InputError(f"{name} must be 0 or more seconds, not {value}")
    return float(value)


def limit(name: str, value: float | None) -> float | None:
    return None if value is None else seconds(name, value)


def flag(name: str, value: bool) -> bool:
    if not isinstance(value, int | np.bool_):
        wrong_type(name, "True or False", value)
    return bool(value)


def text(name: str, value: str, wanted: str = "a str") -> str:
    if not isinstance(value, str):
        wrong_type(name, wanted, value)
    try:
        value.encode()
    except UnicodeEncodeError:
        wrong_type(name, "text that UTF-8 can encode", value)
    return value


def texts(name: str, value: str | Iterable[str], one: str) -> list[str]:
    wanted = f"{one}, or a list of them"
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return [text(name, value, wanted)]
    items = list(value)
    if not all(isinstance(item, str) for item in items):
        wrong_type(name, wanted, value)
    return [text(name, item) for item in items]


def path(name: str, value: Path) -> str:
    return text(name, os.fspath(value) if isinstance(value, os.PathLike) else value, "a path")


def choice(name: str, value: object, *known: str) -> None:
    if not isinstance(value, str) or value not in known:
        names = " or ".join(f'"{one}"' for one in known)
        raise InputError(f"{name} must be {names}, not {value!r}")


def latency(value: Latency | None) -> None:
    if value is not None:
        choice("latency", value, "normal", "low")


def size(name: str, value: int | str) -> int:
    if isinstance(value, str):
        return _native.parse_size(text(name, value))
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return count(name, whole, bits=63)


def array_type(shape: Iterable[int] | int, dtype: Any) -> tuple[str, list[int]]:
    """Returns the element type's name and the shape."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        name = dtype
    elif type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
    else:
        try:
            name = np.dtype(dtype).name
        except (TypeError, ValueError):
            wrong_type("dtype", 'an element type, such as "uint16"', dtype)
    if name not in DTYPES:
        raise InputError(f"dtype must be one of {', '.join(DTYPES)}, not {name}")
    lengths: Iterable[Any] = (
        shape if isinstance(shape, Iterable) and not isinstance(shape, bytes) else [shape]
    )
    return name, [count("each length in shape", length) for length in lengths]


def item_size(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


def require_of(require: Require | None) -> str:
    return "" if not require else text("require", require, '"rdma", "zero-copy" or None')


def token_of(token: str, token_file: Path | None) -> str:
    if token and token_file is not None:
        raise InputError("give token or token_file, not both")
    if token_file is not None:
        return _native.read_token(path("token_file", token_file))
    if not isinstance(token, str):  # The usual message would show the secret.
        raise WrongTypeError(f"token must be a str, not {type(token).__name__}")
    return text("token", token)


def gpu_of(gpu: int | None, memory: Memory) -> int:
    if gpu is not None:
        return count("gpu", gpu)
    # Querying the current GPU initialises CUDA, after which a forked child cannot use CUDA.
    return 0 if memory == "host" else _native.current_gpu()
