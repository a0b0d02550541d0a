"""spead2's chunking receiver, as a baseline. The build puts this text into `headrace bench`.

It takes the size of a heap. It writes its port to stderr, and then its counts of complete heaps
and of losses whenever they change.
"""

import ctypes
import logging
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np
import spead2
import spead2.recv

SO_RCVBUFFORCE = 33
SO_MEMINFO = 55
SOCKET_BUFFER = 64 * 2**20
# The relay has the same window, and batches as large as these chunks.
OPEN_HEAPS = 512
HEAPS_PER_CHUNK = 16
SPARE_CHUNKS = 128

# spead2 calls this for each heap, with the first members of its chunk_place_data.
PLACE = b"""
#include <stddef.h>
#include <stdint.h>
struct heap { void *packet; size_t size; int64_t *items; int64_t chunk; size_t index, offset; };
void place(struct heap *heap, size_t size) {
  if (heap->items[1] != HEAP_BYTES) return;
  heap->chunk = heap->items[0] / HEAPS;
  heap->index = heap->items[0] % HEAPS;
  heap->offset = heap->index * HEAP_BYTES;
}
"""
SIGNATURE = b"void (void *, size_t)"


def compile_place(heap_bytes: int) -> tuple[object]:
    """Returns the callback in the form that spead2 takes, which cannot be Python code."""
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/place.so"
        sizes = f"-DHEAP_BYTES={heap_bytes}", f"-DHEAPS={HEAPS_PER_CHUNK}"
        command = ["cc", "-O2", "-shared", "-fPIC", *sizes, "-xc", "-", "-o", library]
        subprocess.run(command, input=PLACE, check=True)
        place = ctypes.CDLL(library).place
    capsule = ctypes.pythonapi.PyCapsule_New
    capsule.restype = ctypes.py_object
    capsule.argtypes = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    return (capsule(place, SIGNATURE, None),)


def make_stream(heap_bytes: int) -> spead2.recv.ChunkRingStream:
    open_chunks = OPEN_HEAPS // HEAPS_PER_CHUNK
    chunks = open_chunks + SPARE_CHUNKS
    stream = spead2.recv.ChunkRingStream(
        spead2.ThreadPool(1),
        spead2.recv.StreamConfig(max_heaps=OPEN_HEAPS, memcpy=spead2.MEMCPY_NONTEMPORAL),
        spead2.recv.ChunkStreamConfig(
            items=[spead2.HEAP_CNT_ID, spead2.HEAP_LENGTH_ID],
            max_chunks=open_chunks,
            place=compile_place(heap_bytes),
        ),
        spead2.recv.ChunkRingbuffer(chunks),
        spead2.recv.ChunkRingbuffer(chunks),
    )
    # Filling the memory now spares the worker its page faults.
    for data in np.ones((chunks, HEAPS_PER_CHUNK * heap_bytes), np.uint8):
        present = np.zeros(HEAPS_PER_CHUNK, np.uint8)
        stream.add_free_chunk(spead2.recv.Chunk(data=data, present=present))
    return stream


def tell_counts(stream: spead2.recv.ChunkRingStream, port: socket.socket) -> None:
    """A chunk comes out only when later ones push it, so heaps are counted as they arrive."""
    told = None
    while True:
        time.sleep(0.005)
        stats = stream.stats
        spoilt = sum(
            stats[name] for name in ("incomplete_heaps_evicted", "too_old_heaps", "rejected_heaps")
        )
        drops = struct.unpack("9I", port.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 36))[8]
        counts = f"heaps {max(stats['heaps'] - spoilt, 0)}\nlosses {drops}"
        if counts != told:
            told = counts
            print(counts, file=sys.stderr, flush=True)


def main() -> None:
    logging.disable(logging.WARNING)  # Of lost packets, which a search causes.
    stream = make_stream(int(sys.argv[1]))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as port:
        try:
            port.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER)
        except PermissionError:
            port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SOCKET_BUFFER)
        port.bind(("127.0.0.1", 0))
        stream.add_udp_reader(port)
        print("port", port.getsockname()[1], file=sys.stderr, flush=True)
        threading.Thread(target=tell_counts, args=(stream, port), daemon=True).start()
        for chunk in stream.data_ringbuffer:
            stream.add_free_chunk(chunk)


if __name__ == "__main__":
    main()
