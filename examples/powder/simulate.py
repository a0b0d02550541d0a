"""Sends 10 frames of two Jungfrau modules that see silicon powder, to HOST:PORT."""

import socket
import struct
import sys
import time

import numpy as np

SILICON = {20.04: 1.0, 32.72: 0.55, 38.37: 0.3}  # q in 1/nm, and the relative height.

# Both modules count their rows and columns from their outer corners.
rows, columns = np.indices((512, 1024)) + 0.5
two_theta = np.arctan(75e-6 * np.hypot(532 - rows, 512 - columns) / 0.05)
q = 4 * np.pi / 0.1 * np.sin(two_theta / 2)
rings = sum(8 * height * np.exp(-(((q - at) / 0.15) ** 2)) for at, height in SILICON.items())
mean_photons = (0.2 + rings) * np.cos(two_theta) ** 3

host, port = sys.argv[1].split(":")
random = np.random.default_rng(0)
with socket.socket(type=socket.SOCK_DGRAM) as sender:
    for frame in range(1, 11):
        for module in range(2):
            raw = random.normal(3000, 40, q.shape) + 41 * 12.4 * random.poisson(mean_photons)
            for packet, pixels in enumerate(raw.clip(0, 0x3FFF).astype("<u2").reshape(128, -1)):
                header = struct.pack("<Q4xI18xH10xBB", frame, packet, module, 3, 2)
                sender.sendto(header + pixels.tobytes(), (host, int(port)))
                time.sleep(0.0002)
