"""SPEAD from several senders and groups."""

import numpy as np
import pytest
from flows import pcap_of_flows
from test_presets import noise, spead_heap, stream

ITEMS = {"time": {"spead_item": 0x1600}, "antenna": {"spead_item": 0x4101}}
ANTENNAS = {"fields": ITEMS, "frame_id": "time", "position": "antenna * 512 + offset"}


def heap_of(cube, time, antenna, descriptors=0):
    """Every antenna uses the same heap counters."""
    data = bytes(descriptors) + cube[time, antenna].tobytes()
    starts = {5: 0, 0x4300: descriptors} if descriptors else None
    return spead_heap(time + 1, data, {0x1600: time, 0x4101: antenna}, 200, starts=starts)


@pytest.mark.parametrize(
    "flow_of",
    [
        lambda antenna: {"source": f"10.0.1.{antenna + 1}"},
        lambda antenna: {"source_port": 4000 + antenna},
        lambda antenna: {"group": f"239.1.1.{antenna + 1}"},
    ],
    ids=["hosts", "source ports", "groups"],
)
def test_each_flow_has_its_own_lists_of_items(lab, flow_of):
    cube = noise(5, 40, 512)
    packets = [
        (heap_of(cube, time, antenna, descriptors=antenna % 2 * 40)[part], flow_of(antenna))
        for time in range(5)
        for part in range(3)
        for antenna in range(40)
    ]
    layout = stream([40, 512], preset="spead", **ANTENNAS)
    _, report, frames = lab.replay(pcap_of_flows(packets), layout)
    assert np.array_equal(frames, cube)
    assert report["packets"]["placed"] == len(packets)


def test_more_flows_than_the_limit_in_turn_lose_nothing(lab):
    cube = noise(1100, 1, 512)
    packets = [
        (packet, {"source_port": 4000 + time})
        for time in range(1100)
        for packet in heap_of(cube, time, 0)
    ]
    layout = stream([1, 512], preset="spead", **ANTENNAS)
    relay, _, frames = lab.replay(pcap_of_flows(packets), layout)
    assert np.array_equal(frames, cube)
    assert relay.err.count("more than 1024 flows") == 1


def test_redundant_paths_fill_each_others_holes(lab):
    cube = noise(6, 1, 512)
    packets = [
        (packet, {"source": f"10.0.{path}.1"})
        for time in range(6)
        for part, packet in enumerate(heap_of(cube, time, 0))
        for path in (1, 2)
        if part != path
    ]
    layout = stream([1, 512], preset="spead", **ANTENNAS)
    assert np.array_equal(lab.replay(pcap_of_flows(packets), layout)[2], cube)
