"""Runs the producer or the consumer of a stream of host arrays, through Headrace or a peer library.

The arguments are LIBRARY ROLE FOLDER BYTES COUNT. The benchmark runs this file by its path, without
importing the package, so that each library loads its own UCX. The producer writes every byte. The
consumer reads every byte, and prints the time at which it finished each message.
"""

import asyncio
import json
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

IN_FLIGHT = 8


class End:
    def __init__(self, folder: str, size: str, count: str) -> None:
        self.folder, self.count = Path(folder), int(count)
        self.buffers = np.zeros((IN_FLIGHT, int(size) // 8), np.uint64)
        self.times: list[float] = []

    def filled(self, number: int) -> Any:
        buffer = self.buffers[number % IN_FLIGHT]
        buffer.fill(number)
        return buffer

    def check(self, array: Any) -> None:
        if int(array.sum()) != len(self.times) * self.buffers.shape[1]:
            sys.exit(f"message {len(self.times)} has wrong bytes")
        self.times.append(time.perf_counter())

    def tell(self, name: str, content: bytes) -> None:
        (self.folder / f"{name}.new").write_bytes(content)
        (self.folder / f"{name}.new").rename(self.folder / name)

    def hear(self, name: str) -> bytes:
        while not (self.folder / name).exists():
            time.sleep(0.01)
        return (self.folder / name).read_bytes()


def through_headrace(end: End, produces: bool, in_place: bool = False) -> None:
    import headrace

    if produces:
        with headrace.publish("127.0.0.1:0", wait_for=1, pool="64MiB", quiet=True) as out:
            end.tell("address", out.address.encode())
            for number in range(end.count):
                out.send(end.filled(number))
        return
    address = end.hear("address").decode()
    options: dict[str, Any] = {"memory": "host", "in_place": in_place}
    with headrace.subscribe(address, quiet=True, **options) as stream:
        for batch in stream:
            end.check(np.from_dlpack(batch))


def through_pyzmq(end: End, produces: bool) -> None:
    import zmq

    with zmq.Context() as context, context.socket(zmq.PUSH if produces else zmq.PULL) as socket:
        (socket.bind if produces else socket.connect)(f"ipc://{end.folder}/socket")
        sent: deque[Any] = deque()
        for number in range(end.count):
            if not produces:
                end.check(np.frombuffer(socket.recv(copy=False).buffer, np.uint64))
                continue
            if len(sent) == IN_FLIGHT:
                sent.popleft().wait()
            sent.append(socket.send(end.filled(number), copy=False, track=True))


def through_ucxx(end: End, produces: bool) -> None:
    import ucxx

    async def stream(endpoint: Any) -> None:
        pending: deque[Any] = deque()
        for number in range(end.count + IN_FLIGHT):
            buffer = end.buffers[number % IN_FLIGHT]
            if number >= IN_FLIGHT:
                await pending.popleft()
                if not produces:
                    end.check(buffer)
            if number < end.count:
                move = endpoint.send if produces else endpoint.recv
                step = move(end.filled(number) if produces else buffer, tag=0, force_tag=True)
                pending.append(asyncio.ensure_future(step))
                await asyncio.sleep(0)

    async def main() -> None:
        # The ends connect by worker address, because UCXX's listener binds every interface. Error
        # handling is off, because it would rule out shared memory.
        own, other = ("producer", "consumer") if produces else ("consumer", "producer")
        end.tell(own, bytes(memoryview(ucxx.get_worker_address())))
        address = ucxx.get_ucx_address_from_buffer(end.hear(other))
        endpoint = await ucxx.create_endpoint_from_worker_address(address, False)
        await stream(endpoint)

    asyncio.run(main())


def through_nixl(end: End, produces: bool) -> None:
    """The consumer reads each buffer that the producer has announced."""
    from nixl._api import nixl_agent, nixl_agent_config

    own, other = ("producer", "consumer") if produces else ("consumer", "producer")
    agent = nixl_agent(own, nixl_agent_config(False, backends=["UCX"]))
    places = [(buffer.ctypes.data, buffer.nbytes, 0) for buffer in end.buffers]
    agent.register_memory([(*place, "") for place in places], "DRAM")
    end.tell(f"{own}-places", json.dumps(places).encode())
    end.tell(own, agent.get_agent_metadata())
    agent.add_remote_agent(end.hear(other))
    heard = 0

    def await_notices(count: int) -> None:
        nonlocal heard
        while heard < count:
            heard += len(agent.get_new_notifs().get(other, ()))

    if produces:
        for number in range(end.count):
            await_notices(number + 1 - IN_FLIGHT)
            end.filled(number)
            agent.send_notif(other, b"full")
        await_notices(end.count)
        return
    pairs = zip(places, json.loads(end.hear("producer-places")), strict=True)
    reads = [
        agent.initialize_xfer(
            "READ", *(agent.get_xfer_descs([tuple(at)], "DRAM") for at in pair), other, b"read"
        )
        for pair in pairs
    ]
    for number in range(end.count):
        await_notices(number + 1)
        state = agent.transfer(reads[number % IN_FLIGHT])
        while state == "PROC":
            state = agent.check_xfer_state(reads[number % IN_FLIGHT])
        end.check(end.buffers[number % IN_FLIGHT])


LIBRARIES = {
    "headrace": through_headrace,
    "in place": lambda end, produces: through_headrace(end, produces, in_place=True),
    "pyzmq": through_pyzmq,
    "UCXX": through_ucxx,
    "NIXL": through_nixl,
}

if __name__ == "__main__":
    library, role, *rest = sys.argv[1:]
    own_end = End(*rest)
    LIBRARIES[library](own_end, role == "producer")
    print(json.dumps(own_end.times))
