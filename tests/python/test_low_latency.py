import headrace
import numpy as np
import pytest
from ends import pair


@pytest.mark.parametrize(
    ("publishing", "subscribing", "polls"),
    [("low", None, True), ("low", "normal", False), ("normal", "low", True)],
)
def test_a_consumer_follows_its_publisher_unless_told(capfd, publishing, subscribing, polls):
    with pair({"latency": publishing}, latency=subscribing) as (out, stream):
        for number in range(20):
            out.send(np.full(8, number))
            assert next(stream).numpy().tolist() == [[number] * 8]
    assert ("polls for" in capfd.readouterr().err) == polls


def test_a_wrong_mode_is_named():
    for make in headrace.publish, headrace.subscribe:
        with pytest.raises(headrace.InputError, match='"normal" or "low"'):
            make("127.0.0.1:0", latency="fast")
