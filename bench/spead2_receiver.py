"""spead2's receiver, as a baseline. The build puts this text into `headrace bench`.

It takes the size of a heap, and writes its port and its count of complete heaps to stderr.
"""

import logging
import socket
import sys
import threading
import time

import spead2
import spead2.recv

SO_RCVBUFFORCE = 33
SOCKET_BUFFER = 64 * 2**20


def main() -> None:
    logging.disable(logging.WARNING)  # Of lost packets, which a search causes.
    heap_bytes = int(sys.argv[1])
    # As its tuning guide advises: heaps from a pool, and room for them to queue.
    pool = spead2.MemoryPool(1024, 2 * heap_bytes, 2048 + 32, 2048 + 32)
    config = spead2.recv.StreamConfig(max_heaps=512, memory_allocator=pool)
    stream = spead2.recv.Stream(
        spead2.ThreadPool(1), config, spead2.recv.RingStreamConfig(heaps=2048)
    )
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as port:
        try:
            port.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER)
        except PermissionError:
            port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SOCKET_BUFFER)
        port.bind(("127.0.0.1", 0))
        stream.add_udp_reader(port)
        print("port", port.getsockname()[1], file=sys.stderr, flush=True)
        heaps = 0

        def tell() -> None:
            told = 0
            while True:
                time.sleep(0.005)
                if told != heaps:
                    told = heaps
                    print("heaps", told, file=sys.stderr, flush=True)

        threading.Thread(target=tell, daemon=True).start()
        for _ in stream:
            heaps += 1


if __name__ == "__main__":
    main()
