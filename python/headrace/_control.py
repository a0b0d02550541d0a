from __future__ import annotations

import json
import math
import os
import re
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from . import _arguments as check
from ._arguments import Path
from ._errors import Error, InputError

# A long wait is made of short ones, so that a relay whose host has died is noticed.
_LONGEST_POLL = 10.0
# A change may have to read large calibration files before it is answered.
_TIME_TO_ANSWER = 120.0


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it can hold only numbers, text, lists and dicts, not {type(value).__name__}")


def _encoded(body: Mapping[str, Any]) -> bytes:
    try:
        return json.dumps(body, default=_plain, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the request cannot be written as JSON: {error}") from None


def _time(name: str, seconds: float) -> str:
    return f"{check.seconds(name, seconds):.6f}s"


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        url = urlsplit("//" + check.text("address", address).removeprefix("http://"))
        if url.hostname and url.port and url.path in ("", "/"):
            return url.hostname, url.port
    except ValueError:
        pass
    raise InputError(f"address must be HOST:PORT, such as 127.0.0.1:9465, not {address!r}")


class Control:
    """Controls a running relay whose pipeline has a `control` section. `control` is another name.

    It holds no connection, so it needs no closing, and threads may share it. A request that the
    relay refuses raises InputError and changes nothing. Any other failure raises Error.

    A status is a dict with `id`, `state` ("armed", "running", "done" or "failed"), `file`,
    `metadata`, and the counts `frames` and `packets`.

    Args:
        address: The relay's `control.listen`, or the `control_address` of a `Relay`.
        token: The content of the relay's `control.token_file`, if it has one.
        token_file: A copy of that file, instead of `token`.
    """

    def __init__(self, address: str, *, token: str = "", token_file: Path | None = None) -> None:
        self._address = address
        self._host, self._port = _host_and_port(address)
        self._headers = {"Content-Type": "application/json"}
        if token := check.token_of(token, token_file):
            if not re.fullmatch("[!-~]+", token):
                raise InputError("a control token is one word of ASCII, and this one is not")
            self._headers["Authorization"] = f"Bearer {token}"

    def __repr__(self) -> str:
        return f"headrace.control({self._address!r})"

    def _ask(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> dict[str, Any]:
        import http.client  # It loads a TLS library, which a consumer's process does not need.

        sent = None if body is None else _encoded(body)
        advice = "check that the relay runs, and that this is its control.listen"
        try:
            connection = http.client.HTTPConnection(self._host, self._port, _TIME_TO_ANSWER)
            with closing(connection):
                connection.request(method, path, sent, self._headers)
                reply = connection.getresponse()
                answer = json.loads(reply.read(1 << 20))
        except OSError as error:
            raise Error(f"cannot reach {self._address}: {error}; {advice}") from None
        except (http.client.HTTPException, ValueError):
            answer = None
        if not isinstance(answer, dict) or (reply.status >= 300 and "error" not in answer):
            raise Error(f"{self._address} did not answer as a control server does; {advice}")
        if reply.status >= 300:
            raise (InputError if reply.status < 500 else Error)(answer["error"])
        return answer

    def _path(self, id: int | None, dump: bool) -> str:
        jobs = "dumps" if check.flag("dump", dump) else "acquisitions"
        if id is not None:
            return f"/{jobs}/{check.count('id', id, bits=64)}"
        if latest := self.latest(dump=dump):
            return f"/{jobs}/{latest[-1]['id']}"
        raise InputError(f"the relay has had no {jobs} yet")

    def _await(self, method: str, path: str, timeout: float | None) -> dict[str, Any]:
        limit = math.inf if timeout is None else check.seconds("timeout", timeout)
        deadline = time.monotonic() + limit
        while True:
            poll = min(max(deadline - time.monotonic(), 0), _LONGEST_POLL)
            status = self._ask(method, f"{path}?wait={_time('timeout', poll)}")
            method = "GET"
            if status["state"] == "done":
                return status
            if status["state"] == "failed":
                raise Error(f"{path[1:].replace('s/', ' ')} failed: {status.get('error')}")
            if time.monotonic() >= deadline:
                raise TimeoutError(f"it is still {status['state']} after {limit:g} s, and goes on")

    def arm(
        self,
        file: Path | None = None,
        frames: int | None = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> int:
        """Arms an acquisition, and returns its id once the next packet would belong to it.

        Args:
            file: Where to record it, relative to `control.folder`. None records nothing.
            frames: How many frames the instrument will send. With None, it lasts until `end`.
            metadata: Anything that JSON can hold, for the file and for consumers.
            timeout: Once it has begun, a silence of this many seconds ends it, and the frames that
                have not come count as missing. None stands for `assemble.timeout`.
        """
        body = {"file": file, "frames": frames, "metadata": metadata}
        if timeout is not None:
            body["timeout"] = _time("timeout", timeout)
        given = {key: value for key, value in body.items() if value is not None}
        return int(self._ask("POST", "/acquisitions", given)["id"])

    def wait(
        self, id: int | None = None, timeout: float | None = None, *, dump: bool = False
    ) -> dict[str, Any]:
        """Returns an acquisition's status once it is done, or raises Error if it has failed.

        Lost frames are counted in the status, and are no failure.

        Args:
            id: What `arm` returned. None stands for the latest.
            timeout: How many seconds to wait before raising TimeoutError. None sets no limit.
            dump: Whether to wait for a dump instead.
        """
        return self._await("GET", self._path(id, dump), timeout)

    def end(self, id: int | None = None, timeout: float | None = None) -> dict[str, Any]:
        """Ends an acquisition with what has come, and then does what `wait` does.

        Args:
            id: What `arm` returned. None stands for the latest.
            timeout: How many seconds to wait for the file to close. None sets no limit.
        """
        return self._await("DELETE", self._path(id, False), timeout)

    def status(
        self, id: int | None = None, *, wait: float = 0, dump: bool = False
    ) -> dict[str, Any]:
        """Returns an acquisition's status, whatever its state.

        Args:
            id: What `arm` returned. None stands for the latest.
            wait: How many seconds to wait first, unless it is over sooner. At most 60 count.
            dump: Whether to ask about a dump instead.
        """
        poll = min(check.seconds("wait", wait), _TIME_TO_ANSWER / 2)
        return self._ask("GET", f"{self._path(id, dump)}?wait={_time('wait', poll)}")

    def latest(self, *, dump: bool = False) -> list[dict[str, Any]]:
        """Returns the statuses of the latest 100 acquisitions, oldest first, without metadata.

        Args:
            dump: Whether to list dumps instead.
        """
        jobs = "dumps" if check.flag("dump", dump) else "acquisitions"
        return list(self._ask("GET", f"/{jobs}")[jobs])

    def stages(self) -> list[dict[str, Any]]:
        """Returns each stage's `index`, `type` and present `parameters`."""
        return list(self._ask("GET", "/stages")["stages"])

    def set(self, stage: int, /, **values: Any) -> dict[str, Any]:
        """Changes a stage's values, and returns the stage once every later frame gets them.

        Args:
            stage: The stage's index, from 0.
            values: Keys as in a pipeline file. Files are named relative to `control.folder`.
        """
        return self._ask("PATCH", f"/stages/{check.count('stage', stage)}", values)

    def dump(
        self,
        file: Path,
        before: float = 0,
        after: float = 0,
        metadata: Mapping[str, Any] | None = None,
    ) -> int:
        """Records the frames around this moment from `record.history`, and returns the dump's id.

        Args:
            file: Where to record them, relative to `control.folder`.
            before: How many seconds ago the recording begins.
            after: How many seconds from now it ends.
            metadata: Anything that JSON can hold, for the file.
        """
        times = {"before": _time("before", before), "after": _time("after", after)}
        body = {"file": file, **times, "metadata": {} if metadata is None else metadata}
        return int(self._ask("POST", "/dumps", body)["id"])


control = Control
