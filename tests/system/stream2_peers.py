"""A detector and a viewer that speak DECTRIS stream2, made of pyzmq, cbor2 and hdf5plugin."""

import datetime
import io

import h5py
import numpy as np
import pytest
from harness import DEADLINE, free_address

cbor2, hdf5plugin, zmq = map(pytest.importorskip, ("cbor2", "hdf5plugin", "zmq"))

TAGS = {"uint8": 64, "uint16": 69, "uint32": 70, "int32": 78, "float32": 85}
DATE = datetime.datetime(
    2026, 3, 1, 12, 0, 1, 250000, datetime.timezone(datetime.timedelta(hours=2))
)
TIME_BASE = 50_000_000
# The pixels fill one block of bitshuffle, a shorter one, and leave some over.
SHAPE = (67, 75)


def pixels(seed, dtype="uint16", shape=SHAPE):
    return np.random.default_rng(seed).poisson(0.3, shape).astype(dtype)


def one_chunk(file, shape, dtype, codec):
    filters = hdf5plugin.Bitshuffle(cname="lz4") if codec == "bslz4" else hdf5plugin.LZ4(4096)
    return file.create_dataset("image", shape, dtype, chunks=tuple(shape), **filters)


def compressed(array, codec):
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = one_chunk(file, array.shape, array.dtype, codec)
        dataset[...] = array
        return dataset.id.read_direct_chunk((0, 0))[1]


def decompressed(chunk, shape, dtype):
    with h5py.File(store := io.BytesIO(), "w") as file:
        one_chunk(file, shape, dtype, "bslz4").id.write_direct_chunk((0, 0), chunk)
    with h5py.File(store) as file:
        return file["image"][...]


def channel(array, codec=None, chunk=None):
    content = array.tobytes()
    if codec:
        modifier = array.itemsize if codec == "bslz4" else 0
        content = cbor2.CBORTag(56500, [codec, modifier, chunk or compressed(array, codec)])
    return cbor2.CBORTag(40, [list(array.shape), cbor2.CBORTag(TAGS[array.dtype.name], content)])


def encoded(kind, series, **fields):
    names = {"type": kind, "series_id": series, "series_unique_id": f"unique-{series}"}
    message = {key: value for key, value in (names | fields).items() if value is not None}
    return cbor2.dumps(cbor2.CBORTag(55799, message))


def start(series, images, dtype="uint16", shape=SHAPE, **fields):
    usual = {"image_size_y": shape[0], "image_size_x": shape[1], "channels": ["threshold_1"]}
    return encoded("start", series, number_of_images=images, image_dtype=dtype, **usual | fields)


def image(series, number, codec=None, **fields):
    usual = {
        "image_id": number,
        "series_date": DATE,
        "start_time": [500_000 * number, TIME_BASE],
        "stop_time": [500_000 * number + 400_000, TIME_BASE],
        "real_time": [399_999, TIME_BASE],
    }
    if "data" not in fields:
        usual["data"] = {"threshold_1": channel(pixels(100 * series + number), codec)}
    return encoded("image", series, **usual | fields)


def end(series, **fields):
    return encoded("end", series, **fields)


def series_of(series, images, codec=None):
    return [start(series, images), *(image(series, n, codec) for n in range(images)), end(series)]


def array_of(message, name="threshold_1"):
    outer = message["data"][name]
    shape, typed = outer.value
    dtype = next(dtype for dtype, tag in TAGS.items() if tag == typed.tag)
    assert outer.tag == 40
    if isinstance(typed.value, bytes):
        return np.frombuffer(typed.value, dtype).reshape(shape)
    codec, element_bytes, chunk = typed.value.value
    assert (typed.value.tag, codec, element_bytes) == (56500, "bslz4", np.dtype(dtype).itemsize)
    return decompressed(chunk, shape, dtype)


def chunk_of(message):
    return message["data"]["threshold_1"].value[1].value.value[2]


class Peer:
    def __init__(self, kind):
        self.context = zmq.Context()
        self.socket = self.context.socket(kind)
        self.socket.sndtimeo = self.socket.rcvtimeo = DEADLINE * 1000

    def close(self):
        self.context.destroy(linger=0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Detector(Peer):
    def __init__(self, endpoint=None):
        super().__init__(zmq.PUSH)
        self.endpoint = endpoint or f"tcp://{free_address()}"
        self.socket.bind(self.endpoint)

    def source(self, **keys):
        return {"type": "stream2", "connect": self.endpoint, **keys}

    def send(self, *messages):
        for message in messages:
            self.socket.send_multipart(message if isinstance(message, list) else [message])


class Viewer(Peer):
    def __init__(self, relay, small_buffers=False):
        super().__init__(zmq.PULL)
        if small_buffers:
            self.socket.rcvhwm, self.socket.rcvbuf = 1, 65536
        self.socket.connect(relay.line("stream2 output on").split()[-1])

    def next(self):
        raw = self.socket.recv()
        # DECTRIS's example in C needs this tag, and the type as the first field.
        assert raw.startswith(b"\xd9\xd9\xf7")
        message = cbor2.loads(raw[3:])
        assert next(iter(message)) == "type"
        return message

    def series(self):
        """Returns the start message and the images of the next series."""
        messages = [self.next()]
        while messages[-1]["type"] != "end":
            messages.append(self.next())
        assert [one["type"] for one in messages[:-1]] == ["start"] + ["image"] * (len(messages) - 2)
        assert len({(one["series_id"], one["series_unique_id"]) for one in messages}) == 1
        return messages[0], messages[1:-1]
