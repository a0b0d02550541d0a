"""Chunks go both ways between Headrace and the bitshuffle library."""

import struct

import bitshuffle
import numpy as np
import pytest
from recordings import h5py, replay
from test_compress import photons, save_compressed

CPU = {"device": "cpu"}


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "float64", "complex128"])
def test_the_cpu_writes_chunks_that_the_library_reads(lab, dtype):
    frames = photons(dtype, (2, 3, 9001), 0.5)
    with h5py.File(save_compressed(lab, CPU, frames)) as file:
        chunk = file["entry/data/data"].id.read_direct_chunk((1, 0, 0))[1]
    assert struct.unpack(">QI", chunk[:12]) == (frames[1].nbytes, 8192)
    blocks = np.frombuffer(chunk[12:], np.uint8)
    assert np.array_equal(bitshuffle.decompress_lz4(blocks, (3, 9001), frames.dtype), frames[1])
    assert len(blocks) <= 1.01 * len(bitshuffle.compress_lz4(frames[1]))


@pytest.mark.parametrize("block", [128, 4096, 65536])
def test_chunks_of_the_library_are_read_whatever_their_blocks(lab, block):
    frames = photons("uint16", (2, 3, 90001), 2)
    path = save_compressed(lab, CPU, np.zeros_like(frames))
    with h5py.File(path, "r+") as file:
        for index, frame in enumerate(frames):
            blocks = bitshuffle.compress_lz4(frame, block).tobytes()
            chunk = struct.pack(">QI", frame.nbytes, block * frame.itemsize) + blocks
            file["entry/data/data"].id.write_direct_chunk((index, 0, 0), chunk)
    found = replay(lab, path, stages=[{"type": "convert", "dtype": "int32"}])[1]
    assert np.array_equal(found["data/data"], frames)
