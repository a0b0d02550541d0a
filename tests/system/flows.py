"""Captures whose datagrams come from several senders, or go to several destinations."""

import socket
import struct

from harness import ethernet, pcap


def udp(payload, source="10.0.0.1", source_port=4000, group="10.0.0.2", port=5000):
    datagram = struct.pack(">HHHH", source_port, port, 8 + len(payload), 0) + payload
    header = struct.pack(">BBHHHBBH", 0x45, 0, 20 + len(datagram), 0, 0, 64, 17, 0)
    return ethernet(header + socket.inet_aton(source) + socket.inet_aton(group) + datagram)


def pcap_of_flows(packets, **options):
    """Each packet is a payload, and the keywords of `udp`."""
    return pcap([udp(payload, **flow) for payload, flow in packets], **options)


def over_two_paths(payloads, lag, lost=lambda path, number: False):
    """Each payload from two hosts, of which the second is `lag` packets behind."""
    turns = sorted((n + path * lag, path, n) for path in (0, 1) for n in range(len(payloads)))
    return [
        (payloads[n], {"source": f"10.0.{path}.1"}) for _, path, n in turns if not lost(path, n)
    ]
