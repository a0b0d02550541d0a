"""An FX correlator as a Python stage, for NumPy or CuPy. correlator.yaml runs it."""

from dataclasses import dataclass
from typing import Any

import headrace
import numpy as np


@dataclass
class Integration:
    """The sum so far of the frames whose ids have the same quotient, `index`."""

    index: int
    products: Any = 0  # [antennas, antennas, channels]
    whole: Any = True  # [antennas]
    frames: int = 0


class Correlator:
    """Turns `[antennas, samples, 2]` of I and Q into visibilities `[antennas, antennas, channels]`.

    Each result is the mean over `frames` frames. An antenna that lost a packet in any of them loses
    its baselines in that result, and the other baselines are unharmed.
    """

    def __init__(self, channels: int, frames: int) -> None:
        self.channels, self.frames = channels, frames
        self.open: list[Integration] = []

    def __call__(self, frames: Any, info: headrace.BatchInfo) -> Any:
        xp = info.xp
        count, antennas, samples, _ = frames.shape
        voltages = frames.astype(np.float32).view(np.complex64)
        blocks = voltages.reshape(count, antennas, samples // self.channels, self.channels)
        spectra = xp.fft.fft(blocks)

        # Ids, and not a count of frames, divide the stream, so a lost frame shifts nothing.
        whole, indices = info.valid(), info.ids // self.frames
        for index, start, size in zip(
            *np.unique(indices, return_index=True, return_counts=True), strict=True
        ):
            if not self.open or self.open[-1].index != index:
                self.open.append(Integration(int(index)))
            part, latest = slice(int(start), int(start + size)), self.open[-1]
            products = xp.einsum("fasc,fbsc->abc", spectra[part], spectra[part].conj())
            latest.products = latest.products + products / blocks.shape[2]
            latest.whole = latest.whole & whole[part].all(axis=0)
            latest.frames += int(size)
        is_unfinished = bool(self.open) and (int(info.ids[-1]) + 1) % self.frames != 0
        return self.give(len(self.open) - is_unfinished, info)

    def flush(self, info: headrace.BatchInfo) -> Any:
        return self.give(len(self.open), info)

    def give(self, count: int, info: headrace.BatchInfo) -> Any:
        done, self.open = self.open[:count], self.open[count:]
        if not done:
            return []
        counts = np.array([one.frames for one in done])
        return headrace.Results(
            info.xp.stack([one.products / one.frames for one in done]).astype(np.complex64),
            counts=counts,
            ids=[one.index * self.frames for one in done],
            fields={"count": counts},
            valid=[np.outer(one.whole, one.whole) for one in done],
            complete=counts == self.frames,
        )
