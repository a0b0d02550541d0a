"""A frame's time is its first packet's stamp, however late the relay reads it."""

import shutil
import signal
import socket
import struct
import subprocess
import time

import pytest
from harness import DEADLINE, ROOT, SMALL, needs_rig, small_packets, until
from multicast_link import HOST, PORT, SENDERS, MulticastLink, listen
from namespaces import Network

h5py = pytest.importorskip("h5py")

SO_TIMESTAMPNS, UDP_SEGMENT = 35, 103
UDP = {"type": "udp", "listen": f"{HOST}:{PORT}", "ring": "16MiB"}
GROUPS = {**UDP, "listen": listen("239.10.0.0", 70), "interface": "eth0", "threads": 1}
ETHERNET = {"type": "ethernet", "interface": "eth0", "port": PORT, "ring": "16MiB"}
NIC = {"timestamps": "nic"}
TAI = round(time.clock_gettime(time.CLOCK_TAI) - time.time()) or 37


@pytest.fixture
def link(lab):
    with Network() as network, MulticastLink(lab, network) as made:
        yield made


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    needs_rig(shutil.which("gcc"), "it takes gcc")
    library = tmp_path_factory.mktemp("clocks") / "clocks.so"
    command = ["gcc", "-shared", "-fPIC", "-o", library, ROOT / "tests/system/clock_stand_in.c"]
    subprocess.run(command, check=True, timeout=DEADLINE)
    return {"LD_PRELOAD": str(library)}


def errors_of_times(lab, link, relay, to=HOST, merged=False, frames=40):
    """Sends to a stopped relay. Returns each frame's time less the stamp that a witness saw."""
    witness = link.socket(link.host, socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x0800))
    witness.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    witness.settimeout(DEADLINE)
    sender = link.sender(SENDERS[4][0])
    if merged:
        sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 262)
    relay.line("ready")
    time.sleep(0.02)  # The kernel starts to stamp a moment after the witness has asked.
    relay.freeze()
    stamps = {}
    for frame in range(frames):
        packets = small_packets([frame])
        for payload in [b"".join(packets)] if merged else packets:
            sender.sendto(payload, (to, PORT))
        while frame not in stamps:
            packet, control, _, _ = witness.recvmsg(64, 64)
            if packet[9] == socket.IPPROTO_UDP and packet[28:34] == packets[0][:6]:
                seconds, nanoseconds = struct.unpack("qq", control[0][2])
                stamps[frame] = seconds * 10**9 + nanoseconds
        time.sleep(0.001)
    time.sleep(0.05)
    relay.kill(signal.SIGCONT)
    assert relay.stop()["frames"]["complete"] == frames
    with h5py.File(lab.folder / "out.h5") as file:
        return {int(at) - stamps[frame] for frame, at in enumerate(file["entry/frames/time"])}


def start(lab, source, env=None):
    return lab.relay(SMALL, source=source, options=["--save=out.h5"], env=env)


@pytest.mark.parametrize(
    ("source", "to", "merged"),
    [
        pytest.param(UDP, HOST, True, id="udp-gro"),
        pytest.param({**UDP, "offload": False}, HOST, False, id="udp"),
        pytest.param({**UDP, "offload": False}, HOST, True, id="udp-split-by-the-kernel"),
        pytest.param({**UDP, "threads": 3}, HOST, False, id="udp-threads"),
        pytest.param(GROUPS, "239.10.0.69", False, id="udp-shared-socket"),
        pytest.param(ETHERNET, HOST, False, id="ethernet"),
    ],
)
def test_a_frame_s_time_is_the_kernel_s_stamp_to_the_nanosecond(lab, link, source, to, merged):
    assert errors_of_times(lab, link, start(lab, source), to, merged) == {0}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (UDP, "the NIC of eth0 cannot stamp every packet"),
        (ETHERNET, "the NIC of eth0 cannot stamp every packet"),
        ({**UDP, "listen": "0.0.0.0:0"}, "belongs to no one NIC"),
    ],
)
def test_a_nic_that_cannot_stamp_is_refused(lab, link, source, words):
    relay = lab.relay(SMALL, source={**source, **NIC})
    relay.finish(2)
    assert words in relay.err


def test_a_nic_that_stamps_only_ptp_is_refused_with_the_fix(lab, link, stand_in):
    relay = lab.relay(SMALL, source={**UDP, **NIC}, env={**stand_in, "NIC_FILTER": "12"})
    relay.finish(2)
    assert "sudo hwstamp_ctl -i eth0 -t 1 -r 1" in relay.err


@pytest.mark.parametrize(
    ("ahead", "error", "warning"),
    [
        (-7000, -7000, None),
        (TAI * 10**9 - 7000, -7000, None),
        (2 * 10**9, 0, "2.000000 s ahead of the system's"),
        (TAI * 10**9 - 50 * 10**6, 0, "0.050000 s behind the system's"),
    ],
    ids=["utc", "tai", "ahead", "behind"],
)
def test_a_nic_s_stamp_is_taken_only_if_its_clock_is_right(
    lab, link, stand_in, ahead, error, warning
):
    env = {**stand_in, "NIC_FILTER": "1", "NIC_AHEAD": str(ahead)}
    relay = start(lab, {**GROUPS, **NIC}, env)
    assert errors_of_times(lab, link, relay, "239.10.0.1", merged=True, frames=5) == {error}
    assert relay.err.count("the NIC's clock") == bool(warning)
    assert not warning or warning in relay.err


@pytest.mark.parametrize("source", [UDP, ETHERNET], ids=["udp", "ethernet"])
def test_packets_that_the_nic_has_not_stamped_get_the_kernel_s_time(lab, link, stand_in, source):
    relay = start(lab, {**source, **NIC}, {**stand_in, "NIC_FILTER": "1"})
    assert errors_of_times(lab, link, relay, frames=5) == {0}
    assert relay.err.count("without the NIC's stamp") == 1


def test_a_step_of_the_time_of_day_is_told(lab, link, stand_in):
    step = lab.folder / "step"
    relay = lab.relay(SMALL, source=UDP, env={**stand_in, "STEP_FILE": str(step)})
    relay.line("ready")
    step.touch()
    until(lambda: "are now 3600.000 s behind it" in relay.err, "the warning")
    relay.stop()
