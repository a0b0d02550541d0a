"""TIFF and EDF files, written from the formats' rules with no library for either."""

import struct
import zlib

import numpy as np
from reference import pack

WIDTH, LENGTH, BITS, COMPRESSION, PHOTOMETRIC, SAMPLES, FORMAT = 256, 257, 258, 259, 262, 277, 339
SUBFILE, ROWS_PER_STRIP, TILE_WIDTH, TILE_LENGTH = 254, 278, 322, 323
DEFLATE = 8
EDF_TYPES = {
    "u1": "UnsignedByte",
    "i1": "SignedByte",
    "u2": "UnsignedShort",
    "i2": "SignedShort",
    "u4": "UnsignedInteger",
    "i4": "SignedInteger",
    "u8": "Unsigned64",
    "i8": "Signed64",
    "f4": "FloatValue",
    "f8": "DoubleValue",
}


def blocks_of(page, rows, tile):
    height, width = page.shape
    if not tile:
        return [page[top : top + rows] for top in range(0, height, rows)]
    padded = np.pad(page, [(0, -height % tile), (0, -width % tile)], constant_values=1)
    corners = [(top, left) for top in range(0, height, tile) for left in range(0, width, tile)]
    return [padded[top : top + tile, left : left + tile] for top, left in corners]


def bytes_of(block, order, bits):
    if not bits:
        return block.astype(block.dtype.newbyteorder(order)).tobytes()
    lines = pack(np.pad(block, [(0, 0), (0, -block.shape[1] % 8)]), bits, "big")
    return lines[:, : -(-block.shape[1] * bits // 8)].tobytes()


def tiff(pages, order="<", big=False, rows=4, tile=0, bits=0, deflate=False, tags=None):
    """Each page's values come before its directory. `tags` has changes, by the page's index."""
    word = order + ("Q" if big else "I")
    size = struct.calcsize(word)
    version = struct.pack(order + "3H", 43, 8, 0) if big else struct.pack(order + "H", 42)
    data = bytearray((b"II" if order == "<" else b"MM") + version + bytes(size))
    link = len(data) - size

    def append(more):
        data.extend(bytes(len(data) % 2) + more)
        return len(data) - len(more)

    for index, page in enumerate(pages):
        blocks = [bytes_of(block, order, bits) for block in blocks_of(page, rows, tile)]
        blocks = [zlib.compress(block) if deflate else block for block in blocks]
        places, sizes = [append(block) for block in blocks], [len(block) for block in blocks]
        entries = {LENGTH: page.shape[0], WIDTH: page.shape[1], BITS: bits or 8 * page.itemsize}
        entries |= {COMPRESSION: DEFLATE if deflate else 1, PHOTOMETRIC: 1}
        entries[FORMAT] = {"u": 1, "i": 2, "f": 3, "c": 6}[page.dtype.kind]
        if tile:
            entries |= {TILE_WIDTH: tile, TILE_LENGTH: tile, 324: places, 325: sizes}
        else:
            entries |= {ROWS_PER_STRIP: rows, 273: places, 279: sizes}
        entries |= (tags or {}).get(index, {})
        directory = struct.pack(order + ("Q" if big else "H"), len(entries))
        for tag, value in sorted(entries.items()):
            longs = np.array(value, order + "u4").tobytes()
            field = longs if len(longs) <= size else struct.pack(word, append(longs))
            directory += struct.pack(order + "HH", tag, 4) + struct.pack(word, len(longs) // 4)
            directory += field.ljust(size, b"\0")
        struct.pack_into(word, data, link, append(directory + bytes(size)))
        link = len(data) - size
    return bytes(data)


def edf_header(entries, newline="\n"):
    lines = [f"{key} = {value} ;" for key, value in entries.items() if value is not None]
    text = newline.join(["{", *lines, ""])
    return (text + " " * (-(len(text) + 1 + len(newline)) % 512) + "}" + newline).encode()


def edf(frame, order="<", newline="\n", **changes):
    """One frame. Several follow each other in a file. A change to None removes an entry."""
    entries = {
        "ByteOrder": "LowByteFirst" if order == "<" else "HighByteFirst",
        "DataType": EDF_TYPES[frame.dtype.str[1:]],
        **{f"Dim_{axis}": length for axis, length in enumerate(frame.shape[::-1], 1)},
        "Size": frame.nbytes,
    }
    values = frame.astype(frame.dtype.newbyteorder(order)).tobytes()
    return edf_header(entries | changes, newline) + values
