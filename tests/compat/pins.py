"""Comparisons that let a later release add to what an earlier one gave."""

import os

# against_releases.py sets this for the released build itself, to show that no pin is incomplete.
EXACT = bool(os.environ.get("HEADRACE_PINS_EXACT"))


class Each:
    """Stands for a list, not empty, whose items all keep to one pin."""

    def __init__(self, pin):
        self.pin = pin


def assert_has_all(found, released, where="the names"):
    assert not set(released) - set(found), f"missing from {where}"
    assert not (EXACT and set(found) - set(released)), f"not pinned in {where}"


def assert_keeps(found, pin, where="the document"):
    """A pin is a value, a type, an `Each`, or a list or dict of pins. Dicts may gain keys."""
    if isinstance(pin, dict):
        assert isinstance(found, dict), where
        assert_has_all(found, pin, where)
        for key, inner in pin.items():
            assert_keeps(found[key], inner, f"{where}[{key!r}]")
    elif isinstance(pin, Each):
        assert isinstance(found, list) and found, where
        assert_keeps(found, [pin.pin] * len(found), where)
    elif isinstance(pin, list):
        assert isinstance(found, list) and len(found) == len(pin), where
        for index, inner in enumerate(pin):
            assert_keeps(found[index], inner, f"{where}[{index}]")
    elif isinstance(pin, type):
        assert type(found) is pin, where
    else:
        assert type(found) is type(pin) and found == pin, where
