"""A client of a relay's control server, made without any of the product's code."""

import http.client
import json

from harness import DEADLINE

CONTROL = {"listen": "127.0.0.1:0", "folder": "data"}


class Control:
    """For a relay with `control=CONTROL`. Its files lie in `lab.folder / "data"`.

    Each method asserts the status, which is success unless given, and returns the answer's JSON.
    """

    def __init__(self, relay, token=None):
        self.address = relay.line("control on").split("http://")[1]
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def ask(self, method, path, body=None, headers=None):
        """Returns the status and the JSON. A body of bytes is sent as it is."""
        sent = {**self.headers, **({} if body is None else {"Content-Type": "application/json"})}
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        connection = http.client.HTTPConnection(self.address, timeout=DEADLINE + 10)
        try:
            connection.request(method, path, body, {**sent, **(headers or {})})
            answer = connection.getresponse()
            return answer.status, json.loads(answer.read())
        finally:
            connection.close()

    def expect(self, status, method, path, body=None):
        got, answer = self.ask(method, path, body)
        assert got == status, (got, answer)
        return answer

    def get(self, path, status=200):
        return self.expect(status, "GET", path)

    def arm(self, **keys):
        """Returns the id."""
        return self.expect(201, "POST", "/acquisitions", keys)["id"]

    def status(self, number, jobs="acquisitions"):
        return self.get(f"/{jobs}/{number}")

    def wait(self, number, jobs="acquisitions"):
        """Returns the status once it is done or has failed."""
        answer = self.get(f"/{jobs}/{number}?wait={DEADLINE}s")
        assert answer["state"] in ("done", "failed"), answer
        return answer

    def end(self, number):
        """Returns the status once it is over."""
        return self.expect(200, "DELETE", f"/acquisitions/{number}?wait={DEADLINE}s")

    def change(self, index, status=200, **keys):
        return self.expect(status, "PATCH", f"/stages/{index}", keys)

    def dump(self, **keys):
        """Returns the id, for `wait(id, "dumps")`."""
        return self.expect(201, "POST", "/dumps", keys)["id"]
