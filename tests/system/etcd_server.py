"""A real etcd on loopback, which a test may stop, freeze and start again."""

import base64
import http.client
import json
import shutil
import signal

from harness import DEADLINE, Process, free_address, needs_rig, until


def encoded(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


class Etcd:
    def __init__(self, lab):
        needs_rig(shutil.which("etcd"), "this needs etcd, from the package etcd-server")
        self.lab = lab
        self.address, self.peers = free_address(), free_address()
        self.data = lab.folder / "etcd-data"

    def url(self, name="eiger"):
        return f"etcd://{self.address}/{name}"

    def start(self):
        command = [
            "etcd",
            f"--data-dir={self.data}",
            f"--listen-client-urls=http://{self.address}",
            f"--advertise-client-urls=http://{self.address}",
            f"--listen-peer-urls=http://{self.peers}",
            f"--initial-advertise-peer-urls=http://{self.peers}",
            f"--initial-cluster=default=http://{self.peers}",
            "--heartbeat-interval=10",
            "--election-timeout=100",
        ]
        self.process = Process(self.lab.folder / f"{len(self.lab.processes)}-etcd", command)
        self.lab.processes.append(self.process)
        until(self.answers, "etcd")
        return self

    def answers(self):
        assert self.process.popen.poll() is None, self.process.err
        try:
            return self.call("kv/range", key=encoded("/"))
        except (OSError, AssertionError):
            return False

    def kill(self):
        self.process.kill(signal.SIGKILL)
        self.process.popen.wait(DEADLINE)

    def call(self, path, **request):
        connection = http.client.HTTPConnection(self.address, timeout=DEADLINE)
        try:
            connection.request("POST", f"/v3/{path}", json.dumps(request))
            answer = connection.getresponse()
            assert answer.status == 200, answer.read()
            return json.load(answer)
        finally:
            connection.close()

    def put(self, key, value=b""):
        self.call("kv/put", key=encoded(key), value=encoded(value))

    def delete(self, key):
        self.call("kv/deleterange", key=encoded(key))

    def relays(self, name="eiger"):
        prefix = f"/headrace/{name}/"
        answer = self.call("kv/range", key=encoded(prefix), range_end=encoded(prefix[:-1] + "0"))
        keys = (base64.b64decode(entry["key"]).decode() for entry in answer.get("kvs", []))
        return {key.removeprefix(prefix) for key in keys}

    def await_relays(self, *addresses, name="eiger"):
        until(lambda: self.relays(name) == set(addresses), f"etcd to list {addresses}")
