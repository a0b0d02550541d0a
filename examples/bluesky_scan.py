"""An ophyd-async device for a relay, and a Bluesky scan that uses it.

    pip install bluesky ophyd-async
    python examples/bluesky_scan.py examples/beamline.yaml

Each point of the scan is one acquisition with a file of its own. The run's documents refer to the
files, and hold each point's counts of frames.
"""

import asyncio
import sys
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import headrace
import numpy as np
from bluesky import RunEngine
from bluesky.plan_stubs import mv
from bluesky.plans import scan
from event_model import ComposeStreamResource
from ophyd_async.core import (
    AsyncStatus,
    StandardReadable,
    StandardReadableFormat,
    init_devices,
    soft_signal_r_and_setter,
    soft_signal_rw,
)
from ophyd_async.sim import SimMotor


class RelayDetector(StandardReadable):  # type: ignore[misc]
    """A detector whose frames a relay records.

    Args:
        control: The relay's control client.
        folder: Where the programs that read the run find the relay's `control.folder`.
        shape: The shape of a frame after the relay's stages.
        dtype: The type of its elements.
        expose: Makes the detector send that many frames. The relay is armed when it is called.
    """

    def __init__(
        self,
        control: headrace.Control,
        folder: Path,
        shape: tuple[int, ...],
        dtype: str,
        expose: Callable[[int], Awaitable[None]],
        name: str = "",
    ) -> None:
        self._control, self._folder, self._expose = control, folder.absolute(), expose
        self._shape, self._dtype = shape, np.dtype(dtype)
        self._documents: list[tuple[str, Any]] = []
        self._acquisition: int | None = None
        with self.add_children_as_readables(StandardReadableFormat.CONFIG_SIGNAL):
            self.frames = soft_signal_rw(int, 1)
            # A point fails if the detector has not sent its frames within this long.
            self.timeout = soft_signal_rw(float, 60, units="s")
        with self.add_children_as_readables(StandardReadableFormat.HINTED_UNCACHED_SIGNAL):
            self.written, self._set_written = soft_signal_r_and_setter(int)
            self.incomplete, self._set_incomplete = soft_signal_r_and_setter(int)
        super().__init__(name=name)

    @AsyncStatus.wrap  # type: ignore[untyped-decorator]
    async def trigger(self) -> None:
        frames, timeout = await self.frames.get_value(), await self.timeout.get_value()
        file = f"{self.name}-{uuid.uuid4()}.h5"
        # The client blocks, so it runs in a thread, and other devices can move meanwhile.
        self._acquisition = await asyncio.to_thread(
            self._control.arm, file, frames, {"detector": self.name}
        )
        try:
            await self._expose(frames)
            status = await asyncio.to_thread(self._control.wait, self._acquisition, timeout)
        finally:
            await self._end_acquisition()
        written = status["frames"]["written"]
        self._set_written(written)
        self._set_incomplete(status["frames"]["incomplete"])
        # The run's descriptor promises this many frames for each point.
        if written != frames:
            raise RuntimeError(f"{file} has {written} frames of {frames}: {status['frames']}")
        resource = ComposeStreamResource()(
            mimetype="application/x-hdf5",
            uri=f"file://localhost{self._folder / file}",
            data_key=self.name,
            parameters={"dataset": "/entry/data/data"},
        )
        self._documents += [
            ("stream_resource", resource.stream_resource_doc),
            ("stream_datum", resource.compose_stream_datum({"start": 0, "stop": 1})),
        ]

    async def _end_acquisition(self) -> None:
        """Leaves the relay free for the next scan, even if this one has failed or was aborted."""
        acquisition, self._acquisition = self._acquisition, None
        if acquisition is not None:
            await asyncio.to_thread(self._control.end, acquisition)

    @AsyncStatus.wrap  # type: ignore[untyped-decorator]
    async def unstage(self) -> None:
        await self._end_acquisition()
        self._documents.clear()
        await super().unstage()

    async def describe(self) -> dict[str, Any]:
        frames = {
            "source": repr(self._control),
            "shape": [await self.frames.get_value(), *self._shape],
            "dtype": "array",
            "dtype_numpy": self._dtype.str,
            "external": "STREAM:",
        }
        return {self.name: frames, **await super().describe()}

    async def collect_asset_docs(self, index: int | None = None) -> AsyncIterator[tuple[str, Any]]:
        while self._documents:
            yield self._documents.pop(0)

    async def get_index(self) -> int:
        return 0  # Only fly scans ask, and this device takes step scans.


def main(pipeline: Path) -> None:
    async def expose(frames: int) -> None:
        """Stands in for the detector. A real one would be started through EPICS or its own API."""
        command = "-m", "headrace", "send", pipeline, "--quiet", f"--frames={frames}"
        sender = await asyncio.create_subprocess_exec(sys.executable, *command)
        if await sender.wait() != 0:
            raise RuntimeError("the detector did not send its frames")

    def show(kind: str, document: dict[str, Any]) -> None:
        if kind == "stream_resource":
            print(document["uri"])
        elif kind == "event":
            print(document["data"])

    # At a beamline the relay is a service of its own, and only `headrace.control` is needed here.
    with headrace.start(pipeline) as relay:
        engine = RunEngine()
        control = headrace.control(relay.control_address)
        with init_devices():
            motor = SimMotor()
            camera = RelayDetector(control, pipeline.parent / "data", (256, 256), "uint16", expose)
        engine(mv(camera.frames, 3))
        engine(scan([camera], motor, 0, 1, 3), show)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
