"""Packets of SLS detectors, cut from whole images as the detectors cut them."""

import itertools
import struct

import numpy as np
from harness import ethernet, ipv4_udp, pcap

EIGER, JUNGFRAU, MOENCH = 1, 3, 5


def part_packets(frame, row, column, part, kind, payload, first=0, daq_info=0):
    data = part.tobytes()
    return [
        struct.pack("<Q4xI8x8x2xHH2xI2xBB", frame, first + number, row, column, daq_info, kind, 2)
        + data[at : at + payload]
        for number, at in enumerate(range(0, len(data), payload))
    ]


def datagrams(images, parts, kind, payload, first=(0, 0), origin=(0, 0), daq_info=None, start=1):
    """Pairs of a port's index and a packet. The ports take turns.

    `first` has the first packet number in even and in odd rows, and `daq_info` is indexed by
    frame, row and column.
    """
    for index, image in enumerate(images):
        ports = []
        for down, band in enumerate(np.split(image, parts[0])):
            for across, tile in enumerate(np.split(band, parts[1], axis=1)):
                row, column = origin[0] + down, origin[1] + across
                part = tile[::-1] if kind == EIGER and row % 2 == 0 else tile
                info = 0 if daq_info is None else int(daq_info[index][down][across])
                place = start + index, row, column
                ports.append(part_packets(*place, part, kind, payload, first[row % 2], info))
        for turn in itertools.zip_longest(*ports):
            yield from enumerate(turn)


def capture_of(sent, times=None):
    frames = [ethernet(ipv4_udp(packet, port=50001 + port)) for port, packet in sent]
    return pcap(frames, times=times)


def stacked(images, parts):
    """The same images with their parts one after the other, row by row."""
    *outer, height, width = images.shape
    tiles = images.reshape(*outer, parts[0], height // parts[0], parts[1], width // parts[1])
    return tiles.swapaxes(-2, -3).reshape(*outer, -1, width // parts[1])


def pipeline_for(images, parts, **layout):
    return {
        "frame": {"shape": images.shape[1:], "dtype": images.dtype.name},
        "layout": {"preset": "sls", "parts": parts, **layout},
    }
