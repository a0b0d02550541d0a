"""`help()` describes every public name of the module, and every parameter in its signature."""

import inspect
import re
import runpy
import sys
from collections.abc import Iterable
from functools import cached_property
from unittest import mock

import headrace
import pytest

# Only the module constructs these, so their constructors' parameters are not options.
NOT_CONSTRUCTED_BY_USERS = (
    *(headrace.Array, headrace.Batch, headrace.Event, headrace.MaskedArray),
    *(headrace.Offer, headrace.Selection, headrace.Slot, headrace.SparseArray),
)


def torch_classes():
    """Loads `headrace.torch` over a stand-in for PyTorch, so that this test never has to skip."""
    torch = mock.Mock(IterableDataset=Iterable)
    stand_ins = dict.fromkeys(["torch", "torch.distributed", "torch.utils.data"], torch)
    with mock.patch.dict(sys.modules, stand_ins):
        sys.modules.pop("headrace.torch", None)
        names = runpy.run_module("headrace.torch")
    return {
        f"torch.{name}": value
        for name, value in names.items()
        if getattr(value, "__module__", "") == "headrace.torch" and not name.startswith("_")
    }


def public_objects():
    found = {name: getattr(headrace, name) for name in headrace.__all__} | torch_classes()
    for name, owner in list(found.items()):
        if inspect.isclass(owner) and name.endswith(owner.__name__):  # Skips aliases.
            for key, member in vars(owner).items():
                is_code = callable(member) or isinstance(member, property | cached_property)
                if is_code and not key.startswith("_"):
                    found[f"{name}.{key}"] = member
    return found


def parameters(target):
    if not callable(target) or target in NOT_CONSTRUCTED_BY_USERS:
        return []
    if inspect.isclass(target) and issubclass(target, Exception):
        return []
    names = inspect.signature(target).parameters
    return [name for name in names if name != "self" and not name.startswith("_")]


def described(docstring):
    """Returns the names that have a description under `Args:`, in order."""
    section = re.search(r"^Args:\n((?: +.*\n?)+)", inspect.cleandoc(docstring), re.MULTILINE)
    return re.findall(r"^    \**(\w+): \S", section[1], re.MULTILINE) if section else []


PUBLIC = public_objects()


def test_the_search_finds_functions_methods_properties_and_the_dataset():
    assert {"read", "subscribe", "Publisher.send", "Batch.ids", "torch.FrameDataset"} <= set(PUBLIC)
    assert "hold_timeout" in parameters(PUBLIC["subscribe"])
    assert "in_step" in parameters(PUBLIC["torch.FrameDataset"])


@pytest.mark.parametrize("name", PUBLIC)
def test_help_describes_each_parameter_and_no_others(name):
    target = PUBLIC[name]
    assert target.__doc__, f"{name} has no docstring"
    assert described(target.__doc__) == parameters(target)
