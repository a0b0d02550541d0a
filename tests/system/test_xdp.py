"""The xdp source, over a veth pair. xdp_in_guests.py has zero-copy mode, which veth lacks."""

import contextlib
import json
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time

import numpy as np
import pytest
from control_client import CONTROL, Control
from harness import (
    DEADLINE,
    DQRI,
    SCALE,
    SERVED,
    SMALL,
    clean,
    needs_rig,
    small_frame,
    small_packet,
    small_packets,
    until,
)
from namespaces import (
    FAR,
    NEAR,
    Network,
    add_veth_pair,
    change_link,
    ip,
    link_message,
    private_network,
)

AF_XDP = 44
MACS = bytes.fromhex("020000000001020000000002")
KILOBYTES = {
    "frame": {"shape": [16, 1024], "dtype": "uint8"},
    "layout": {"preset": "sls"},
    "test_pattern": {"payload": 1024},
}
SAVED = ["--save=out.npy"]


@pytest.fixture
def af_xdp():
    try:
        socket.socket(AF_XDP, socket.SOCK_RAW).close()
    except OSError as error:
        needs_rig(False, f"the kernel refuses an AF_XDP socket: {error}")


@pytest.fixture
def private(af_xdp):
    with private_network():
        yield


@pytest.fixture
def hosts(af_xdp, lab):
    """Two hosts with addresses and a /sys of their own. The lab is on the second."""
    with Network() as network:
        instrument, lab.namespace = network.add("instrument"), network.add("host")
        network.join((instrument, FAR, "198.51.100.2"), (lab.namespace, NEAR, "198.51.100.1"))
        yield network, instrument, lab.namespace


def xdp(**keys):
    return {"type": "xdp", "interface": NEAR, "ring": "16MiB", **keys}


def wait_for(relay, start):
    """Waits for a line, and skips where the kernel cannot run the source."""
    until(lambda: start in relay.err or relay.popen.poll() is not None, f"`{start}`")
    unable = ("lacks the privileges", "cannot create a BPF map", "only since Linux 6.6")
    needs_rig(not any(words in relay.err for words in unable), relay.err)
    return relay.line(start)


def listening(relay):
    return wait_for(relay, "listening").split()[-1]


def started(relay):
    wait_for(relay, "ready on")
    return relay


def send(lab, relay, *options, interface=FAR):
    lab.start("send", relay.pipeline, f"--set=source.interface={interface}", *options).finish()


def udp(payload, port=5000):
    return struct.pack(">HHHH", 4000, port, 8 + len(payload), 0) + payload


def link(kind, content, *vlans):
    tags = b"".join(struct.pack(">HH", 0x8100, 0xE000 | vlan) for vlan in vlans)
    return MACS + tags + struct.pack(">H", kind) + content


def ipv4(content, *vlans, source="10.0.0.1", to="10.0.0.2", protocol=17, options=b"", part=(0, 0)):
    """`part` is a datagram's id, and the word that has a fragment's flag and offset."""
    size = 20 + len(options)
    header = struct.pack(">BxHHHBB2x", 0x40 + size // 4, size + len(content), *part, 1, protocol)
    addresses = socket.inet_aton(source) + socket.inet_aton(to)
    return link(0x0800, header + addresses + options + content, *vlans)


def ipv6(content, source="2001:db8::1", to="2001:db8::2", protocol=17):
    addresses = b"".join(socket.inet_pton(socket.AF_INET6, host) for host in (source, to))
    return link(
        0x86DD, struct.pack(">B3xHBB", 0x60, len(content), protocol, 1) + addresses + content
    )


def ipv4_fragments(datagram, number):
    return [ipv4(datagram[:128], part=(number, 0x2000)), ipv4(datagram[128:], part=(number, 16))]


def ipv6_fragments(datagram, number):
    parts = (1, datagram[:128]), (128, datagram[128:])
    return [ipv6(struct.pack(">BxHI", 17, at, number) + part, protocol=44) for at, part in parts]


def put_on_wire(frames):
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.bind((FAR, 0))
        for frame in frames:
            wire.send(frame)


@contextlib.contextmanager
def kernel_tap():
    """Gives a function that returns the frames of these tests which have reached the kernel."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap:
        tap.setsockopt(socket.SOL_SOCKET, 33, 1 << 22)  # SO_RCVBUFFORCE
        tap.bind((NEAR, 3))
        tap.settimeout(DEADLINE)

        def seen():
            last = link(0x88B5, bytes(46))
            put_on_wire([last])
            return [frame for frame in iter(lambda: tap.recv(65536), last) if frame[:12] == MACS]

        yield seen


@pytest.mark.parametrize(
    ("mtu", "queues", "stream", "keys"),
    [
        (1500, 1, KILOBYTES, {"port": 4096}),
        (9000, 1, DQRI, {"port": 4096}),
        (9000, 3, DQRI, {"port": [*range(4096, 4104)], "vlan": [100, 200], "from": "2001:db8::7"}),
        (9000, 1, DQRI, {"ethertype": 0xAEFE, "mode": "copy"}),
        (None, 1, DQRI, {"group": "239.1.2.3", "interface": "lo"}),
    ],
    ids=["normal", "jumbo", "queues", "ethertype", "generic"],
)
def test_the_whole_chain(lab, compute, private, mtu, queues, stream, keys):
    if mtu:
        add_veth_pair(mtu, queues)
    relay = lab.relay(stream, source=xdp(**keys), compute=compute, stages=SCALE, output=SERVED)
    consumer = lab.start("recv", listening(relay), "--verify")
    # This goes round the packet memory more than once.
    rate = "--rate=100Mbit" if mtu == 1500 else "--rate=800Mbit"
    send(lab, started(relay), "--frames=600", rate, interface=FAR if mtu else "lo")
    report = relay.stop()
    assert consumer.finish()["frames"] == clean(600)
    assert report["packets"]["received"] == report["packets"]["placed"] == 9600
    assert report["packets"]["lost_before_receive"] == 0 and len(report["ports"]) == queues
    mode = "copy mode, as source.mode asks" if "mode" in keys else "(veth) has no zero-copy mode"
    assert (mode if mtu else "generic copy mode") in relay.err
    assert "copies each" not in relay.err


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ([4096], "uint16", {"preset": "dqri"}),
        ([256, 256], "uint16", {"preset": "spead"}),
        ([256, 256], "uint16", {"preset": "vita49"}),
        ([100, 301], "uint8", {"preset": "gvsp"}),
        ([25, 1600], "uint8", {"preset": "rfc4175", "pgroup": [5, 2]}),
        ([256, 256], "uint16", {"preset": "sensor_bridge"}),
    ],
    ids=["one-packet-frames", "spead", "vita49", "gvsp", "rfc4175", "sensor_bridge"],
)
def test_jumbo_frames_in_other_layouts(lab, compute, private, shape, dtype, layout):
    add_veth_pair(9000)
    stream = {"frame": {"shape": shape, "dtype": dtype}, "layout": layout}
    stream["test_pattern"] = {"payload": 8000 if layout["preset"] == "rfc4175" else 8192}
    relay = lab.relay(stream, source=xdp(port=4096), compute=compute, output=SERVED)
    consumer = lab.start("recv", listening(relay), "--verify")
    send(lab, started(relay), "--frames=60", "--rate=1Gbit", "--duplicate=0.02")
    assert relay.stop()["packets"]["malformed"] == 0
    assert consumer.finish()["frames"] == clean(60)
    assert "copies each" not in relay.err


OTHER = udp(bytes(300))
OTHER_PORT = udp(bytes(300), 53)
NEVER_TAKEN = [link(0x0806, bytes(46)), ipv4(OTHER, protocol=6), ipv6(OTHER, protocol=6)]
NEVER_TAKEN += [link(0x88CC, bytes(46)), ipv4(b"")[:24], ipv4(OTHER, protocol=1, part=(1, 16))]
HOP_BY_HOP = bytes([17, 1, 1, 12]) + bytes(12)

# Each has the source's keys, the ways in which a datagram of the stream is sent, and other frames.
FILTERS = {
    "ports": (
        {"port": [7, 5000]},
        [
            lambda datagram: [ipv4(datagram)],
            lambda datagram: [ipv4(datagram, 1, 2, 3, options=b"\1" * 40)],
            lambda datagram: [ipv6(datagram)],
            lambda datagram: [ipv6(HOP_BY_HOP + datagram, protocol=0)],
            lambda datagram: ipv4_fragments(datagram, datagram[11]),
            lambda datagram: ipv6_fragments(datagram, datagram[11]),
        ],
        [
            ipv4(OTHER_PORT),
            ipv6(OTHER_PORT),
            # These have the ids of two datagrams that were taken.
            *ipv4_fragments(OTHER_PORT, 1),
            *ipv6_fragments(OTHER_PORT, 1),
            ipv4(OTHER, part=(99, 16)),
        ],
    ),
    "vlans": (
        {"port": 5000, "vlan": 0},
        [lambda datagram: [ipv4(datagram, 0)], lambda datagram: [ipv4(datagram, 9, 0)]],
        [ipv4(OTHER), ipv4(OTHER, 8), ipv4(OTHER, 8, 9)],
    ),
    "hosts": (
        {"from": ["10.0.0.1", "10.0.0.3", "2001:db8::1"], "group": ["239.1.1.1+3", "ff05::7"]},
        [
            lambda datagram: [ipv4(datagram, to="239.1.1.1")],
            lambda datagram: [ipv4(datagram, source="10.0.0.3", to="239.1.1.4")],
            lambda datagram: [ipv6(datagram, to="ff05::7")],
        ],
        [
            ipv4(OTHER),
            ipv4(OTHER, to="239.1.1.5"),
            ipv4(OTHER, to="10.0.0.1"),
            ipv4(OTHER, source="10.0.0.2", to="239.1.1.1"),
            ipv6(OTHER, to="ff05::8"),
            ipv6(OTHER, source="a00:1::", to="ff05::7"),
        ],
    ),
    "ethertype": (
        {"ethertype": 0xAEFE, "vlan": [5, 6]},
        [lambda datagram: [link(0xAEFE, datagram[8:], 5, 6)]],
        [ipv4(OTHER, 5, 6), link(0xAEFE, OTHER, 6, 5), link(0xAEFE, OTHER, 6)],
    ),
}


@pytest.mark.parametrize("name", FILTERS)
def test_only_the_chosen_traffic_is_taken(lab, private, name):
    keys, ways, others = FILTERS[name]
    others = [*NEVER_TAKEN, *others]
    add_veth_pair(1500)
    relay = started(lab.relay(SMALL, source=xdp(**keys), options=SAVED))
    with kernel_tap() as seen:
        for number, packet in enumerate(small_packets(range(6))):
            put_on_wire(ways[number % len(ways)](udp(packet)))
        put_on_wire(others)
        # The kernel strips a tag before the tap.
        assert [frame[-10:] for frame in seen()] == [frame[-10:] for frame in others]
    packets = relay.stop()["packets"]
    assert packets == {**dict.fromkeys(packets, 0), "received": 24, "placed": 24}
    assert np.array_equal(np.load(lab.folder / "out.npy"), [*map(small_frame, range(6))])


def test_arp_and_tcp_work_and_only_real_drops_are_losses(lab, hosts):
    _, instrument, host = hosts
    ip(f"-n {host} link set {NEAR} mtu 1500")
    ip(f"-n {instrument} link set {FAR} mtu 3000")
    output = {"listen": "198.51.100.1:0"}
    relay = started(lab.relay(KILOBYTES, source=xdp(port=4096), output=output))
    lab.namespace = instrument
    consumer = lab.recv(relay.address, "--verify", env={"UCX_TLS": "tcp"})
    until(lambda: "over tcp" in consumer.err, "the consumer")
    send(lab, relay, "--frames=20", "--rate=50Mbit")
    # The interface counts these as dropped too, since no protocol wants them.
    unwanted = f"import socket; s = socket.socket(17, 3); s.bind(('{FAR}', 0))\n"
    unwanted += f"for _ in range(50): s.send({link(0x88CC, bytes(46))})"
    inside = ["ip", "netns", "exec", instrument]
    subprocess.run([*inside, sys.executable, "-c", unwanted], check=True, timeout=DEADLINE)
    too_long = f"import socket; s = socket.socket(17, 3); s.bind(('{FAR}', 0))\n"
    too_long += "for _ in range(7):\n try: s.send(bytes(2500))\n except OSError: pass"
    subprocess.run([*inside, sys.executable, "-c", too_long], check=True, timeout=DEADLINE)
    packets = relay.stop()["packets"]
    assert consumer.finish()["frames"] == clean(20)
    assert (packets["placed"], packets["lost_before_receive"]) == (320, 7)
    assert "exceed its MTU of 1500" in relay.err


def test_what_full_packet_memory_loses_is_counted_once(lab, hosts):
    relay = started(lab.relay(DQRI, source=xdp(port=4096)))
    relay.freeze()
    lab.namespace = hosts[1]
    send(lab, relay, "--frames=200", "--rate=2Gbit")
    relay.kill(signal.SIGCONT)
    packets = relay.stop()["packets"]
    assert 0 < packets["lost_before_receive"] + packets["no_buffer"] == 3200 - packets["placed"]


def test_it_goes_on_after_the_interface_was_replaced(lab, hosts):
    network, instrument, host = hosts
    relay = started(lab.relay(DQRI, source=xdp(port=4096)))
    ip(f"-n {host} link delete {NEAR}")
    until(lambda: "is gone" in relay.err, "the warning")
    network.join((instrument, FAR, "198.51.100.2"), (host, NEAR, "198.51.100.1"))
    until(lambda: f"receiving on {NEAR} again" in relay.err, "the new interface")
    lab.namespace = instrument
    send(lab, relay, "--frames=20", "--rate=500Mbit")
    assert relay.stop()["frames"]["complete"] == 20


def test_a_stalled_output_costs_counted_packets_and_spoils_no_frame(lab, compute, private):
    add_veth_pair(9000)
    output = {**SERVED, "when_full": "wait", "pool": "16MiB"}
    relay = lab.relay(DQRI, source=xdp(port=4096), compute=compute, output=output)
    consumer = lab.start("recv", listening(relay), "--verify", "--delay=5ms", "--capacity=8")
    send(lab, started(relay), "--frames=800", "--rate=2Gbit")
    packets = relay.stop()["packets"]
    assert packets["no_buffer"] > 0
    assert packets["received"] + packets["lost_before_receive"] == 12800
    frames = consumer.finish()["frames"]
    assert frames["received"] > 0 and frames["invalid"] == 0


def test_packets_on_a_queue_that_no_thread_reads_are_counted_and_named(lab, private):
    add_veth_pair(1500, queues=2)
    relay = started(lab.relay(SMALL, source=xdp(port=5000, threads=1)))
    assert "only the first 1 are read" in relay.err
    # The sender's address chooses the queue.
    put_on_wire(ipv4(udp(small_packet(0, 0)), source=f"10.0.0.{host}") for host in range(64))
    packets = relay.stop()["packets"]
    assert 0 < packets["lost_before_receive"] == 64 - packets["received"]
    assert f"queue 1 of {NEAR}, which no thread reads" in relay.err
    assert f"ethtool -X {NEAR} equal 1" in relay.err


@pytest.mark.parametrize("queues", [1, 4])
def test_send_keeps_ports_that_share_a_queue_within_the_window(lab, private, queues):
    add_veth_pair(1500, queues)
    relay = started(lab.relay(KILOBYTES, source=xdp(port=[5000, 5001, 5002, 5003], ring="32MiB")))
    # The packet memory holds the whole run, so only the senders' skew could lose a frame.
    send(lab, relay, "--frames=800", "--rate=max", "--threads=4")
    assert relay.stop()["frames"]["complete"] == 800


def test_packets_that_outgrow_the_chunks_are_counted_and_named(lab, private):
    add_veth_pair(1500)
    relay = started(lab.relay(SMALL, source=xdp(port=5000)))
    for end in NEAR, FAR:
        change_link(link_message(end, mtu=2500))
    put_on_wire(ipv4(udp(bytes(size - 42))) for size in (1784, 1785, 2400))
    packets = relay.stop()["packets"]
    assert (packets["received"], packets["lost_before_receive"]) == (1, 2)
    assert "start the relay again" in relay.err


def test_a_frame_s_time_is_its_arrival(lab, private):
    h5py = pytest.importorskip("h5py")
    add_veth_pair(1500)
    relay = started(lab.relay(SMALL, source=xdp(port=5000), options=["--save=out.h5"]))
    relay.freeze()
    before = time.time()
    with kernel_tap() as seen:
        put_on_wire(ipv4(udp(packet)) for packet in small_packets([0]))
        seen()
    after = time.time()
    time.sleep(0.1)
    relay.kill(signal.SIGCONT)
    relay.stop()
    with h5py.File(lab.folder / "out.h5") as recording:
        arrival = recording["entry/frames/time"][0] / 1e9
    assert before - 0.01 < arrival < after + 0.01


@pytest.mark.parametrize("kind", ["xdp", "ethernet"])
def test_a_packet_from_before_arming_stays_out_of_the_acquisition(lab, private, kind):
    add_veth_pair(1500)
    source = {"type": kind, "interface": NEAR, "port": 5000}
    relay = started(lab.relay(SMALL, source=source, control=CONTROL))
    control, rng = Control(relay), np.random.default_rng(1)

    def send_frames(count):
        frames = rng.integers(1, 255, (count, 4, 256), dtype=np.uint8)
        places = np.ndindex(count, 4)
        put_on_wire(ipv4(udp(struct.pack(">IH", *at) + frames[at].tobytes())) for at in places)
        return frames

    for point in range(12):
        send_frames(point % 2)
        number = control.arm(file=f"{point}.npy", frames=point % 3 + 1, timeout="50s")
        frames = send_frames(point % 3 + 1)
        assert control.wait(number)["packets"]["received"] == 4 * len(frames)
        assert np.array_equal(np.load(lab.folder / f"data/{point}.npy"), frames)


def test_nothing_stays_attached_after_a_kill(lab, private):
    add_veth_pair(1500)
    frames = [ipv4(udp(packet)) for packet in small_packets([0])]
    killed = started(lab.relay(SMALL, source=xdp(port=5000)))
    second = lab.relay(SMALL, source=xdp(port=5001))
    second.finish(2)
    assert "has an XDP program already" in second.err
    killed.kill(signal.SIGKILL)
    killed.finish(-signal.SIGKILL)
    with kernel_tap() as seen:
        put_on_wire(frames)
        assert seen() == frames
    heir = started(lab.relay(SMALL, source=xdp(port=5000)))
    put_on_wire(frames)
    assert heir.stop()["frames"]["complete"] == 1


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"mode": "zero-copy"}, "(veth) has no zero-copy mode; set source.mode: auto"),
        ({"mode": "zero-copy", "interface": "lo"}, "does not run XDP"),
        ({"mode": "fast"}, "zero-copy"),
        ({"timestamps": "nic"}, "cannot read the NIC's clock"),
        ({"threads": 2}, f"ethtool -L {NEAR} combined 2"),
        ({"ethertype": 0x0806}, "cut this machine off"),
    ],
    ids=json.dumps,
)
def test_what_cannot_be_had_is_refused(lab, private, keys, words):
    add_veth_pair(1500)
    relay = lab.relay(SMALL, source=xdp(**keys))
    relay.finish(2)
    assert words in relay.err


def test_four_capabilities_are_enough_and_each_is_asked_for(lab, private):
    needs_rig(shutil.which("setpriv") and shutil.which("prlimit"), "util-linux is not installed")
    add_veth_pair(9000)
    needed = ["net_raw", "net_admin", "bpf", "ipc_lock"]

    def relay_with(names):
        only = ",".join(["-all", *(f"+{name}" for name in names)])
        lab.launcher = ["prlimit", "--memlock=65536", "setpriv", f"--bounding-set={only}"]
        return lab.relay(SMALL, source=xdp(port=5000, vlan=3, **{"from": "10.0.0.1"}))

    started(relay_with(needed)).stop()
    for lacking in needed:
        refused = relay_with(name for name in needed if name != lacking)
        refused.finish(2)
        command = refused.err.partition("run: sudo set")[2]
        assert all(name in command for name in needed), refused.err
    access = findings_of(lab, refused.pipeline)["xdp-access"]
    assert access["level"] == "error" and access["fix"].startswith("sudo set")


def findings_of(lab, pipeline):
    doctor = lab.start("doctor", "--pipeline", pipeline, "--json", report=False)
    doctor.popen.wait(DEADLINE)
    return {finding["id"]: finding for finding in json.loads(doctor.out)["findings"]}


def test_the_doctor_checks_the_driver_the_queues_and_the_mtu(lab, private):
    add_veth_pair(1500, queues=4)
    found = findings_of(lab, lab.pipeline(DQRI, source=xdp(port=1, threads=2, mode="zero-copy")))
    assert found["xdp-access"]["level"] == "ok"
    assert found["xdp-driver"]["level"] == "error"
    assert "(veth) has no zero-copy mode" in found["xdp-driver"]["message"]
    assert found["xdp-queues"]["fix"] == f"sudo ethtool -X {NEAR} equal 2"
    assert found["pipeline-mtu"]["fix"] == f"sudo ip link set {NEAR} mtu 9000"

    found = findings_of(lab, lab.pipeline(KILOBYTES, source=xdp(port=1, mode="copy")))
    assert {found[f"xdp-{check}"]["level"] for check in ("driver", "queues", "mtu")} == {"ok"}
    assert "4 receive queue(s)" in found["xdp-queues"]["message"]
