"""Sends 256 heaps of 10-bit samples with spead2, to 4 multicast groups in turn, on PORT."""

import sys

import numpy as np
import spead2
import spead2.send

RATE, SAMPLES = 1712e6, 4096
GROUPS = [(f"239.10.0.{n}", int(sys.argv[1])) for n in range(1, 5)]

stream = spead2.send.UdpStream(
    spead2.ThreadPool(),
    GROUPS,
    spead2.send.StreamConfig(rate=4e6, max_packet_size=8192),
    ttl=0,
    interface_address="127.0.0.1",
)
items = spead2.send.ItemGroup(flavour=spead2.Flavour(4, 64, 48, 0))
timestamp = items.add_item(0x1600, "timestamp", "The first sample", (), format=[("u", 48)])
data = items.add_item(0x3300, "raw_data", "Packed samples", (SAMPLES * 10 // 8,), dtype=np.uint8)

random = np.random.default_rng(0)
for heap in range(256):
    ticks = heap * SAMPLES + np.arange(SAMPLES)
    # The tone at 321 MHz is far below the noise.
    voltage = 4 * np.cos(2 * np.pi * 321e6 / RATE * ticks) + random.normal(0, 40, SAMPLES)
    bits = np.rint(voltage).astype(int)[:, None] >> np.arange(9, -1, -1) & 1
    timestamp.value, data.value = ticks[0], np.packbits(bits.astype(np.uint8))
    stream.send_heap(items.get_heap(descriptors="none"), substream_index=heap % len(GROUPS))
