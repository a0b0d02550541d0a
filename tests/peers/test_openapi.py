"""The OpenAPI description, as other people's tools read it, against the real server."""

import json
import re
import subprocess
import sys

import jsonschema
import openapi_spec_validator
import pytest
from control_client import CONTROL, Control
from harness import ROOT, SCALE, SMALL, UDP, send_to, small_packets

API = json.loads((ROOT / "src/control/openapi.json").read_text())


def closed(schema):
    """Forbids the keys that a schema does not name, so that an answer cannot outgrow it."""
    if not isinstance(schema, dict):
        return schema
    more = {"additionalProperties": False} if "properties" in schema else {}
    return {**{key: closed(value) for key, value in schema.items()}, **more}


class CheckedControl(Control):
    """It checks each request that succeeds, and each answer, against the description."""

    def __init__(self, relay):
        super().__init__(relay)
        self.seen = set()

    def ask(self, method, path, body=None, headers=None):
        status, answer = super().ask(method, path, body, headers)
        (operation,) = (
            operations[method.lower()]
            for template, operations in API["paths"].items()
            if re.fullmatch(re.sub("{.*}", r"\\d+", template), path.split("?")[0])
        )
        responses = operation["responses"]
        self.check(answer, responses.get(str(status), API["components"]["responses"]["Refusal"]))
        if status < 300:
            assert str(status) in responses
            self.seen.add(operation["operationId"])
            if body is not None:
                self.check(body, operation["requestBody"])
        return status, answer

    def check(self, value, message):
        schema = message["content"]["application/json"]["schema"]
        jsonschema.validate(value, closed({**schema, "components": API["components"]}))


@pytest.fixture
def relay(lab):
    relay = lab.relay(SMALL, source=UDP, stages=SCALE, control=CONTROL, record={"history": "30s"})
    relay.line("ready")
    return relay


def test_the_description_is_valid():
    openapi_spec_validator.validate(API)


def test_every_operation_answers_as_described(relay):
    control = CheckedControl(relay)
    assert control.get("/openapi.json") == API
    number = control.arm(file="a.h5", frames=2, metadata={"a": [1]}, timeout="30s")
    control.expect(409, "POST", "/acquisitions", {})
    control.status(number)
    send_to(relay.ports[0], small_packets([0, 1]))
    control.wait(number)
    control.end(control.arm())
    control.change(0, scale=2)
    control.change(0, 400, colour=2)
    control.wait(control.dump(file="b.h5", before="30s", after="1ms"), "dumps")
    control.get("/dumps/9", 404)
    for path in "/acquisitions", "/stages", "/stages/0", "/dumps":
        control.get(path)
    described = {one["operationId"] for path in API["paths"].values() for one in path.values()}
    assert control.seen == described


def test_requests_that_schemathesis_makes_up_get_described_answers(lab, relay):
    # A long wait is what the request asks for, and would only make the test slow.
    (lab.folder / "schemathesis.toml").write_text('[parameters]\n"query.wait" = "1ms"\n')
    checks = "not_a_server_error", "status_code_conformance", "response_schema_conformance"
    command = [
        *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"),
        *("run", f"http://{Control(relay).address}/openapi.json", "--seed=1", "--max-examples=20"),
        *("--phases=examples,fuzzing", f"--checks={','.join(checks)}"),
    ]
    run = subprocess.run(command, cwd=lab.folder, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
    assert Control(relay).get("/acquisitions")["acquisitions"]
    relay.stop()
