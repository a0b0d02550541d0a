"""A wrong argument gets a sentence that names it, whichever argument it is."""

import inspect

import headrace
import numpy as np
import pytest
from ends import pair
from harness import SMALL, generator

WRONG = [object(), b"bytes", [object()], 1j]
PIPELINE = {**SMALL, "source": generator(1)}
CALLS = {
    "subscribe": (
        headrace.subscribe,
        {"address": "127.0.0.1:1", "by_id": (0, 2), "memory": "host"},
    ),
    "publish": (headrace.publish, {"address": "127.0.0.1:0", "shape": [2], "dtype": "u1"}),
    "run": (headrace.run, {"pipeline": PIPELINE}),
    "read": (headrace.read, {"pipeline": PIPELINE, "memory": "host"}),
}


def assert_named(call, name, arguments):
    for value in WRONG:
        with pytest.raises(headrace.InputError) as refused:
            call(**{**arguments, name: value})
        assert name in str(refused.value) and "\n" not in str(refused.value)


@pytest.mark.parametrize("which", CALLS)
def test_every_option_of_a_function(which):
    call, arguments = CALLS[which]
    for name in inspect.signature(call).parameters:
        assert_named(call, name, arguments)


def test_every_option_of_a_method():
    with pair() as (out, stream):
        out.send([1])
        batch = next(stream)
        for call, arguments in [
            (out.wait_for, {"consumers": 1}),
            (out.send, {"meta": {}}),
            (out.request, {"meta": {}}),
            (out.next_reply, {}),
            (out.set_next_id, {}),
            (out.set_id_step, {}),
            (out.abandon, {}),
            (stream.next, {}),
            (stream.frame, {}),
            (batch.reply, {}),
        ]:
            for name in set(inspect.signature(call).parameters) - {"arrays"}:
                assert_named(call, name, arguments)
        assert out.report()["published"] == 1
        del batch


def test_what_earlier_programs_passed_is_still_taken():
    headrace.publish(
        "127.0.0.1:0", latency=None, require=False, close_timeout=np.array(1.0)
    ).close()
    assert headrace.run(PIPELINE, changes=())["frames"]["complete"] == 1


def test_a_wrong_type_is_still_a_type_error():
    with pytest.raises(TypeError, match="address must be text such as"):
        headrace.subscribe(("127.0.0.1", 13341))
