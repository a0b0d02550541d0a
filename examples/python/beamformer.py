"""A beamformer as a Python stage, for NumPy or CuPy. beamformer.yaml runs it."""

from typing import Any

import headrace
import numpy as np


def beamform(frames: Any, info: headrace.BatchInfo, angle: float = 0) -> headrace.Results:
    """Points a line of antennas, half a wavelength apart, `angle` degrees from broadside.

    `frames` is `[n, antennas, samples, 2]`, with I and Q on the last axis. The beam is the mean of
    the antennas that arrived whole, so a source keeps its amplitude when one of them dies.
    """
    whole = info.valid()  # [n, antennas]
    antennas = whole.sum(axis=1)
    steering = np.exp(-1j * np.pi * np.sin(np.radians(angle)) * np.arange(whole.shape[1]))
    weights = (whole * steering / np.maximum(antennas, 1)[:, None]).astype(np.complex64)

    # Lost integers are 0. Lost floats would be NaN, which no weight cancels: use xp.nan_to_num.
    voltages = frames.astype(np.float32).view(np.complex64)[..., 0]
    beam = (info.xp.asarray(weights)[:, :, None] * voltages).sum(axis=1)
    return headrace.Results(beam, valid=antennas > 0, fields={"antennas": antennas})
