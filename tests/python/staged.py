"""Pipelines with Python stages, over captures of the harness's small frames."""

import headrace
import numpy as np
from harness import DEADLINE, SMALL, pcap_of, small_frame, small_packet


def frames_of(ids):
    return np.stack([small_frame(frame) for frame in ids])


def python(call, **keys):
    return {"type": "python", "call": call, **keys}


def pipeline(folder, *stages, ids=range(10), lost=(), device="cpu", **sections):
    """`lost` has pairs of a frame and a packet. Batches have at most four frames."""
    packets = [small_packet(f, p) for f in ids for p in range(4) if (f, p) not in lost]
    (folder / "in.pcap").write_bytes(pcap_of(packets))
    return {
        **SMALL,
        "source": {"type": "capture", "path": str(folder / "in.pcap")},
        "assemble": {"incomplete": "deliver"},
        "compute": {"device": device, "batch": 4},
        "stages": list(stages),
        **sections,
    }


class Read:
    """All that a consumer gets from a pipeline."""

    def __init__(self, described, **options):
        self.ids, self.complete, self.missing, self.times, self.epochs = [], [], [], [], []
        self.fields, arrays = {}, []
        with headrace.read(described, memory="host", timeout=DEADLINE, **options) as stream:
            for batch in stream:
                arrays.append(batch.numpy().copy())
                self.ids += batch.ids.tolist()
                self.complete += batch.complete.tolist()
                self.missing += batch.missing
                self.times += batch.times.tolist()
                self.epochs += [batch.epoch] * len(batch)
                for name, values in batch.fields.items():
                    self.fields.setdefault(name, []).extend(values.tolist())
                batch.release()
            self.ledger = stream.report()["ledger"]["frames"]
        self.data = np.concatenate(arrays) if arrays else None
