"""The filter bank that reductions.py compares `pfb` with, as a CuPy user would write it for speed.

It has one kernel to unpack 10-bit samples, one for all the taps, and cuFFT.
"""

from typing import Any

import cupy
import numpy as np

Array = Any  # Of CuPy.
UNPACK = """
    const long long bit = i * 10LL;
    const int pair = packed[bit / 8] << 8 | packed[bit / 8 + 1];
    sample = (short)(pair << bit % 8) >> 6;
"""
FILTER = """
    float sum = 0;
    for (int tap = 0; tap < {taps}; ++tap)
        sum += weights[tap * {block} + i % {block}] * samples[i + tap * {block}];
    filtered = sum;
"""


class FilterBank:
    """Calling it makes it a Python stage, which carries samples over from batch to batch."""

    def __init__(self, channels: int, taps: int) -> None:
        self.channels, self.block = channels, 2 * channels
        length = self.block * taps
        taper = np.hanning(length) * np.sinc((np.arange(length) + 0.5) / self.block - taps / 2)
        self.weights = cupy.asarray(taper, "f4")
        self.unpack = cupy.ElementwiseKernel("raw uint8 packed", "int16 sample", UNPACK)
        self.weigh = cupy.ElementwiseKernel(
            "raw int16 samples, raw float32 weights",
            "float32 filtered",
            FILTER.format(taps=taps, block=self.block),
        )
        self.overlap = length - self.block
        self.earlier = cupy.zeros(self.overlap * 10 // 8, "u1")

    def spectra(self, packed: Array) -> Array:
        count = packed.size * 8 // 10
        samples = self.unpack(packed, size=count)
        filtered = self.weigh(samples, self.weights, size=count - self.overlap)
        return cupy.fft.rfft(filtered.reshape(-1, self.block))[:, : self.channels]

    def __call__(self, frames: Array, _: object) -> Array:
        packed = cupy.concatenate((self.earlier, frames.ravel()))
        self.earlier = packed[-self.earlier.size :]
        return self.spectra(packed).reshape(len(frames), -1, self.channels)
