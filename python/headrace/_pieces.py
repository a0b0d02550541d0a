"""Divides what one call to `send` was given among calls to `_native`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from . import _meta, _native
from ._errors import InputError
from ._identity import Given
from ._message import Outgoing
from ._slot import ArrayType

ALIGNMENT = 256  # Each part of a message begins at a multiple of this in the pool.


class Piece(NamedTuple):
    """What is published all at once, or not at all."""

    message: _native.Message
    text: str | list[str]
    identity: _native.Identity | None
    lent: bool  # It is sent from outside the pool.
    in_rows: bool = False  # Each entry of the arrays' first axis is a message.

    def copy_into(
        self, publisher: _native.Publisher, answer: _native.Answer | None, seconds: float
    ) -> int | None:
        message, text, identity, _, in_rows = self
        if in_rows and identity is not None:
            return publisher.send_rows(message, text, identity, seconds)
        return publisher.send(message, text, identity, answer, seconds)


def _check_rows(message: Outgoing, text: str | list[str], rows: int, what: Given) -> None:
    single = "like=batch.select(i)" if what.like is not None else "single numbers, not lists"
    if message.descriptions:
        raise InputError(f"a sparse or masked array is one frame's message, so give {single}")
    for shape in _native.shapes_of(message.native):
        if shape[:1] != [rows]:
            raise InputError(
                f"each array needs a first axis of length {rows}, with an entry for each frame, but"
                f" one is {shape}; to send just one frame, give {single}"
            )
    if isinstance(text, list) and len(text) != rows:
        raise InputError(f"meta is given for {len(text)} frames, but there are {rows}")


def _row(piece: Piece, identity: _native.Identity, row: int) -> Piece:
    text = piece.text if isinstance(piece.text, str) else [piece.text[row]]
    one = identity.select(np.uint64(row).tobytes())
    return Piece(_native.row_of(piece.message, row), text, one, piece.lent)


def pieces_of(
    message: Outgoing,
    meta: _meta.Meta,
    what: Given,
    frame: ArrayType | None,
    copy: bool,
    largest: int,
) -> list[Piece]:
    """`frame` is the publisher's own. Messages of more than `largest` bytes do not use the pool."""
    shapes = _native.shapes_of(message.native)
    if frame is None:
        identity, has_axis = what.resolve()
    else:
        has_axis = len(shapes[0]) > len(frame[1])
        identity, _ = what.resolve(shapes[0][0] if has_axis else 1)
    rows = identity.size()
    if message.descriptions and meta is None and rows == 1:
        # The description of the arrays would otherwise replace the batch's meta.
        meta = _meta.decode(identity.meta(), 1)[0]
    text = _meta.encode(meta, message.descriptions)
    if not has_axis or (frame is not None and copy and rows > 0):
        lent = not copy or (frame is None and message.nbytes > largest)
        return [Piece(message.native, text, identity, lent)]
    _check_rows(message, text, rows, what)
    if rows == 0:
        return []
    if copy and message.nbytes + rows * len(shapes) * ALIGNMENT <= largest:
        return [Piece(message.native, text, identity, lent=False, in_rows=True)]
    whole = Piece(message.native, text, identity, not copy or message.nbytes // rows > largest)
    return [_row(whole, identity, row) for row in range(rows)]
