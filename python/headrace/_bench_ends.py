"""Runs the producer or the consumer of a stream of host arrays, through Headrace or a peer library.

The arguments are LIBRARY ROLE FOLDER BYTES COUNT BUFFERS. The benchmark runs this file by its path,
without importing the package, so that each library loads its own UCX. The producer fills its
buffers in turn, with the number of each message. The consumer reads every byte, and prints the time
at which it finished each message. With requests, the consumer fills a buffer, and the producer
sends it back.
"""

import asyncio
import json
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

POSTED_RECEIVES = 8


class End:
    def __init__(self, folder: str, size: str, count: str, depth: str) -> None:
        self.folder, self.count, self.depth = Path(folder), int(count), int(depth)
        self.buffers = np.zeros((self.depth, int(size) // 8), np.uint64)
        self.times: list[float] = []

    def filled(self, number: int) -> Any:
        buffer = self.buffers[number % self.depth]
        buffer.fill(number + 1)  # Memory that nothing was written to holds 0.
        return buffer

    def check(self, array: Any) -> None:
        if int(array.sum()) != (len(self.times) + 1) * self.buffers.shape[1]:
            sys.exit(f"message {len(self.times)} has wrong bytes")
        self.times.append(time.perf_counter())

    def tell(self, name: str, content: bytes) -> None:
        (self.folder / f"{name}.new").write_bytes(content)
        (self.folder / f"{name}.new").rename(self.folder / name)

    def hear(self, name: str) -> bytes:
        while not (self.folder / name).exists():
            time.sleep(0.01)
        return (self.folder / name).read_bytes()


def through_headrace(
    end: End, produces: bool, in_place: bool = False, borrows: bool = False
) -> None:
    import headrace

    if produces:
        with headrace.publish("127.0.0.1:0", wait_for=1, quiet=True) as out:
            end.tell("address", out.address.encode())
            for number in range(end.count):
                if not borrows:
                    out.send(end.filled(number))
                    continue
                with out.borrow(end.buffers.shape[1], np.uint64) as slot:
                    slot.numpy().fill(number + 1)
        return
    address = end.hear("address").decode()
    options: dict[str, Any] = {"memory": "host", "in_place": in_place}
    with headrace.subscribe(address, quiet=True, **options) as stream:
        for batch in stream:
            end.check(np.from_dlpack(batch))


def requests_through_headrace(end: End, answers: bool, in_tasks: bool = False) -> None:
    import headrace

    async def answer(stream: headrace.Stream) -> None:
        async for batch in stream:
            await batch.reply_async(batch.numpy())

    async def ask(out: headrace.Publisher) -> None:
        for number in range(end.count):
            end.check((await out.request_async(end.filled(number))).numpy())

    if answers:
        with headrace.subscribe(end.hear("address").decode(), memory="host", quiet=True) as stream:
            if in_tasks:
                return asyncio.run(answer(stream))
            for batch in stream:
                batch.reply(batch.numpy())
        return None
    with headrace.publish("127.0.0.1:0", wait_for=1, quiet=True) as out:
        end.tell("address", out.address.encode())
        if in_tasks:
            return asyncio.run(ask(out))
        for number in range(end.count):
            end.check(out.request(end.filled(number)).numpy())
    return None


def requests_through_pyzmq(end: End, answers: bool) -> None:
    import zmq

    with zmq.Context() as context, context.socket(zmq.REP if answers else zmq.REQ) as socket:
        (socket.bind if answers else socket.connect)(f"ipc://{end.folder}/socket")
        for number in range(end.count):
            if answers:
                socket.send(socket.recv(copy=False), copy=False)
            else:
                socket.send(end.filled(number), copy=False)
                end.check(np.frombuffer(socket.recv(copy=False).buffer, np.uint64))


def through_pyzmq(end: End, produces: bool) -> None:
    import zmq

    with zmq.Context() as context, context.socket(zmq.PUSH if produces else zmq.PULL) as socket:
        socket.set_hwm(end.depth)
        (socket.bind if produces else socket.connect)(f"ipc://{end.folder}/socket")
        sent: deque[Any] = deque()
        for number in range(end.count):
            if not produces:
                end.check(np.frombuffer(socket.recv(copy=False).buffer, np.uint64))
                continue
            if len(sent) == end.depth:
                sent.popleft().wait()
            sent.append(socket.send(end.filled(number), copy=False, track=True))


def through_ucxx(end: End, produces: bool, requests: bool = False) -> None:
    import ucxx

    async def exchange(endpoint: Any) -> None:
        received = np.empty_like(end.buffers[0])
        for number in range(end.count):
            if not produces:
                await endpoint.send(end.filled(number), tag=0, force_tag=True)
            await endpoint.recv(received, tag=0, force_tag=True)
            if produces:
                await endpoint.send(received, tag=0, force_tag=True)
            else:
                end.check(received)

    async def stream(endpoint: Any) -> None:
        pending: deque[Any] = deque()
        depth = end.depth if produces else min(end.depth, POSTED_RECEIVES)
        for number in range(end.count + depth):
            buffer = end.buffers[number % depth]
            if number >= depth:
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
        await (exchange if requests else stream)(endpoint)

    asyncio.run(main())


def through_nixl(end: End, produces: bool) -> None:
    """The consumer reads each announced buffer into the same one of its own, which stays cached."""
    from nixl._api import nixl_agent, nixl_agent_config

    own, other = ("producer", "consumer") if produces else ("consumer", "producer")
    agent = nixl_agent(own, nixl_agent_config(False, backends=["UCX"]))
    places = [(buffer.ctypes.data, buffer.nbytes, 0) for buffer in end.buffers]
    used = end.buffers if produces else end.buffers[0]
    agent.register_memory([(used.ctypes.data, used.nbytes, 0, "")], "DRAM")
    end.tell(f"{own}-places", json.dumps(places).encode())
    end.tell(own, agent.get_agent_metadata())
    agent.add_remote_agent(end.hear(other))
    heard = 0

    def await_notices(count: int) -> None:
        nonlocal heard
        while True:  # Asking at least once lets UCX send the notices that it has queued.
            heard += len(agent.get_new_notifs().get(other, ()))
            if heard >= count:
                return

    if produces:
        for number in range(end.count):
            await_notices(number + 1 - end.depth)
            end.filled(number)
            agent.send_notif(other, b"full")
        await_notices(end.count)
        return
    pairs = [(places[0], theirs) for theirs in json.loads(end.hear("producer-places"))]
    reads = [
        agent.initialize_xfer(
            "READ", *(agent.get_xfer_descs([tuple(at)], "DRAM") for at in pair), other, b"read"
        )
        for pair in pairs
    ]
    for number in range(end.count):
        if heard <= number:
            await_notices(number + 1)
        state = agent.transfer(reads[number % end.depth])
        while state == "PROC":
            state = agent.check_xfer_state(reads[number % end.depth])
        end.check(used)


LIBRARIES = {
    "headrace": through_headrace,
    "in place": lambda end, produces: through_headrace(end, produces, in_place=True),
    "slot": lambda end, produces: through_headrace(end, produces, in_place=True, borrows=True),
    "requests": requests_through_headrace,
    "asyncio requests": lambda end, answers: requests_through_headrace(end, answers, in_tasks=True),
    "pyzmq requests": requests_through_pyzmq,
    "UCXX requests": lambda end, answers: through_ucxx(end, answers, requests=True),
    "pyzmq": through_pyzmq,
    "UCXX": through_ucxx,
    "NIXL": through_nixl,
}

if __name__ == "__main__":
    library, role, *rest = sys.argv[1:]
    own_end = End(*rest)
    LIBRARIES[library](own_end, role == "producer")
    if role == "consumer" and len(own_end.times) != own_end.count:
        sys.exit(f"{len(own_end.times)} of {own_end.count} messages arrived")
    print(json.dumps(own_end.times))
