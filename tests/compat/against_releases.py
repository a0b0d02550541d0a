"""Today's build together with each released one. `./dev test --all` names this file to pytest.

It needs the history and the compilers, and its first run builds each release in build/released.
"""

import json
import os
import resource
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import (
    BIN,
    DEADLINE,
    DQRI,
    SCALE,
    SERVED,
    SMALL,
    UDP,
    Process,
    clean,
    free_address,
    generator,
    send_to,
    small_packets,
    until,
)
from releases import RELEASES, build_of
from steered import COMPRESS, Steered

HERE = Path(__file__).parent
TODAY = BIN.parent.resolve()
TCP = {"UCX_TLS": "tcp"}
HOST = "--memory=host"
# Each path's variables, the consumer's flags, and the transport and `in_place` that must result.
PATHS = {
    "in place": ({}, [HOST], "shm", True),
    "copied through shared memory": ({}, [HOST, "--copy"], "shm", False),
    "tcp": (TCP, [HOST], "tcp", False),
}

PUBLISH = """
import sys, headrace, numpy as np
assert headrace.__file__.startswith(sys.argv[1]), headrace.__file__
with headrace.publish("127.0.0.1:0", wait_for=1, pool="16MiB", token="sesame", timeout=60) as out:
    print("listening on", out.address, file=sys.stderr, flush=True)
    # The last is too large for the pool, so it leaves straight from the array.
    for length in 0, 5, 70_000, 2_000_000:
        out.send(np.arange(length, dtype=np.uint32), np.full((2, 3), length, np.float64))
print(out.report()["groups"]["default"]["delivered"])
"""
SUBSCRIBE = """
import sys, headrace, numpy as np
assert headrace.__file__.startswith(sys.argv[1]), headrace.__file__
options = {"memory": "host", "token": "sesame", "timeout": 60, "in_place": sys.argv[3] == "True"}
with headrace.subscribe(sys.argv[2], **options) as stream:
    for batch in stream:
        counted, filled = (part.numpy() for part in batch.parts)
        assert counted.dtype == np.uint32 and np.array_equal(counted, np.arange(len(counted)))
        assert filled.tolist() == [[len(counted)] * 3] * 2
        print(*batch.ids, len(counted), stream.report()["path"]["transport"])
"""


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def released(release):
    build = build_of(release)
    assert build != TODAY, "HEADRACE_BIN names the released build, so nothing would be compared"
    return build


@pytest.fixture(params=["released to today", "today to released"])
def ends(request, released):
    """The builds of the sending end and of the receiving one."""
    return (released, TODAY) if request.param.startswith("released") else (TODAY, released)


def start(lab, build, *words, program="headrace", report=True, env=None):
    stem = lab.folder / f"{len(lab.processes)}-{program}"
    report = ["--report", stem.with_suffix(".json")] if report else []
    lab.processes.append(Process(stem, [build / "bin" / program, *words, *report], env))
    return lab.processes[-1]


def run_pins(tests, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", tests],
        env={**inherited, **variables},
        capture_output=True,
        text=True,
        timeout=20 * DEADLINE,
        check=False,
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


def test_the_pins_describe_the_release_exactly(release, released):
    assert list((released / "python/headrace").glob("_native*.so"))
    run_pins(HERE / release, HEADRACE_BIN=str(released / "bin"), HEADRACE_PINS_EXACT="1")


def test_binaries_that_were_built_with_the_release_run_with_today_s(release, released):
    # Binding at once finds a lost symbol even where only a GPU would have it called.
    loader = {"LD_LIBRARY_PATH": str(TODAY / "lib"), "LD_BIND_NOW": "1"}
    loaded = subprocess.check_output(
        [released / f"bin/compat_{release}"],
        env={**os.environ, **loader, "LD_TRACE_LOADED_OBJECTS": "1"},
        text=True,
        timeout=DEADLINE,
    )
    assert f"=> {TODAY}/lib/libheadrace.so" in loaded and f"=> {released}/lib/" not in loaded
    run_pins(HERE / release / "test_programs.py", HEADRACE_PINNED_BUILD=str(released), **loader)


def test_the_released_example_plugin_gives_the_same_frames(lab, released):
    plugin = {"type": "plugin", "path": str(released / "lib/libcommon_mode.so")}
    convert = {"type": "convert", "dtype": "float32"}
    stages = [convert, {**plugin, "options": {"below": 30000}}]
    runs = {"old": (released, stages), "new": (TODAY, stages), "raw": (TODAY, [convert])}
    for name, (build, chain) in runs.items():
        pipeline = lab.pipeline(DQRI, source=generator(5), stages=chain)
        start(lab, build, "run", pipeline, f"--save={name}.npy").finish()
    old, new, raw = (np.load(lab.folder / f"{name}.npy") for name in runs)
    assert len(new) == 5 and np.array_equal(new, old) and not np.array_equal(new, raw)


@pytest.mark.parametrize("path", PATHS)
def test_verified_frames_cross(lab, ends, path):
    env, flags, transport, in_place = PATHS[path]
    pipeline = lab.pipeline(DQRI, source=generator(1000), stages=SCALE, output=SERVED)
    relay = start(lab, ends[0], "run", pipeline, env=env)
    report = start(lab, ends[1], "recv", relay.address, "--verify", *flags, env=env).finish()
    assert report["frames"].items() >= clean(1000).items()
    assert (report["path"]["transport"], report["in_place"]) == (transport, in_place)
    assert relay.finish()["groups"]["default"]["delivered"] == 1000


@pytest.mark.parametrize("flags", [[], ["--copy"]], ids=["default", "copied"])
def test_verified_frames_cross_in_device_memory(lab, ends, flags):
    gpu = {"device": "cuda:0"}
    pipeline = lab.pipeline(DQRI, source=generator(1000), compute=gpu, stages=SCALE, output=SERVED)
    check = start(lab, TODAY, "run", pipeline, "--check")
    if check.popen.wait(DEADLINE) != 0:
        assert not os.environ.get("HEADRACE_REQUIRE_GPU"), check.err
        pytest.skip(check.err.split("compute.device: ")[-1].split(";")[0])
    relay = start(lab, ends[0], "run", pipeline)
    consumer = start(lab, ends[1], "recv", relay.address, "--verify", "--memory=device", *flags)
    assert consumer.finish()["frames"].items() >= clean(1000).items()
    assert relay.finish()["groups"]["default"]["delivered"] == 1000


def test_one_build_s_sender_feeds_the_other_s_relay(lab, ends):
    pipeline = lab.pipeline(DQRI, source=UDP, output={**SERVED, "when_full": "wait"})
    relay = start(lab, ends[1], "run", pipeline)
    consumer = start(lab, ends[1], "recv", relay.address, "--verify", HOST)
    aim = f"--set=source.listen={relay.ports[0]}"
    start(lab, ends[0], "send", pipeline, aim, "--frames=5", "--rate=50Mbit").finish()
    assert relay.stop()["frames"]["complete"] == 5
    assert consumer.finish()["frames"].items() >= clean(5).items()


def test_a_token_admits_and_refuses_and_the_doctor_is_served(lab, ends):
    (lab.folder / "token").write_text("sesame")
    (lab.folder / "wrong").write_text("barley")
    pipeline = lab.pipeline(DQRI, source=generator(10), output={**SERVED, "token_file": "token"})
    relay = start(lab, ends[0], "run", pipeline)
    refused = start(lab, ends[1], "recv", relay.address, HOST, "--token-file=wrong").finish(1)
    assert refused["frames"]["received"] == 0
    right = relay.address, HOST, "--token-file=token"
    doctor = start(lab, ends[1], "doctor", *right, "--json", report=False)
    doctor.popen.wait(DEADLINE)
    trials = json.loads(doctor.out)["trials"]
    assert trials and all(trial["gbit_per_s"] > 0 for trial in trials)
    report = start(lab, ends[1], "recv", *right, "--verify").finish()
    assert report["frames"].items() >= clean(10).items()
    relay.finish()


def test_both_builds_share_a_group_beside_a_preview(lab, ends):
    pipeline = lab.pipeline(DQRI, source=generator(40), output={**SERVED, "wait_for": 3})
    relay = start(lab, ends[0], "run", pipeline)
    common = "recv", relay.address, HOST, "--verify"
    members = [
        start(lab, build, *common, f"--by-id={place}/2", "--run=4", f"--metadata={place}.jsonl")
        for place, build in enumerate(ends)
    ]
    preview = start(lab, ends[1], *common, "--latest")
    for place, member in enumerate(members):
        member.finish()
        lines = (lab.folder / f"{place}.jsonl").read_text().splitlines()
        ids = [json.loads(line)["id"] for line in lines]
        assert ids == [frame for frame in range(40) if frame // 4 % 2 == place]
    seen = preview.finish()["frames"]["received"]
    assert 0 < seen == relay.finish()["groups"]["preview"]["delivered"]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_losses_fields_and_sparse_frames_cross(lab, release, ends, kind, path):
    env, flags, _, _ = PATHS[path]
    changes = ["--set=output.listen=127.0.0.1:0"]
    changes += ["--set=stages=[{type: sparsify, threshold: 828}]"] * (kind == "sparse")
    relay = start(lab, ends[0], "run", HERE / release / "pipelines/scan.yaml", *changes, env=env)
    files = "--save=out.npy", "--metadata=out.jsonl"
    report = start(lab, ends[1], "recv", relay.address, *files, *flags, env=env).finish()
    relay.finish()
    assert report["frames"]["gaps"] == 1
    found, stored = lab.folder / "out.npy", HERE / release / f"recordings/{kind}.npy"
    np.testing.assert_array_equal(np.load(found), np.load(stored), strict=True)
    lines = (file.with_suffix(".jsonl").read_text().splitlines() for file in (found, stored))
    for line, pinned in zip(*lines, strict=True):
        assert json.loads(line).items() >= json.loads(pinned).items()


@pytest.mark.parametrize("path", PATHS)
def test_python_messages_cross(lab, ends, path):
    env, _, transport, in_place = PATHS[path]
    sending, receiving = (build / "python" for build in ends)
    publisher = lab.python("-c", PUBLISH, sending, env={**env, "PYTHONPATH": sending})
    words = "-c", SUBSCRIBE, receiving, publisher.address, in_place
    subscriber = lab.python(*words, env={**env, "PYTHONPATH": receiving})
    subscriber.finish()
    publisher.finish()
    lengths = enumerate([0, 5, 70_000, 2_000_000])
    assert subscriber.out.splitlines() == [f"{i} {length} {transport}" for i, length in lengths]
    assert publisher.out == "4\n"


NEW_ABILITIES = """
import sys, headrace, numpy as np
with headrace.publish("127.0.0.1:0", wait_for=1, timeout=60) as out:
    print("listening on", out.address, file=sys.stderr, flush=True)
    out.send(np.array([True, False]), meta={"step": 1})
    try:
        out.request(np.ma.MaskedArray([1, 2], [0, 1], fill_value=9))
    except headrace.Error as error:
        print(error)
"""
PRINT_AND_REPLY = """
import sys, headrace
with headrace.subscribe(sys.argv[1], memory="host", timeout=60, token=sys.argv[2]) as stream:
    for batch in stream:
        print([(part.dtype, part.numpy().tolist()) for part in batch.parts if part.shape < (3,)])
        if hasattr(batch, "reply"):
            assert batch.meta == [None]
            try:
                batch.reply([1])
            except headrace.Error as error:
                print(error, file=sys.stderr)
"""


def test_a_released_consumer_goes_on_without_the_new_abilities(lab, released):
    publisher = lab.python("-c", NEW_ABILITIES, env={"PYTHONPATH": TODAY / "python"})
    old = {"PYTHONPATH": released / "python"}
    consumer = lab.python("-c", PRINT_AND_REPLY, publisher.address, "", env=old)
    consumer.finish()
    publisher.finish()
    assert consumer.out.splitlines() == [
        "[('uint8', [1, 0])]",
        "[('int64', [1, 2]), ('uint8', [0, 1]), ('int64', 9)]",
    ]
    assert "protocol version 1" in publisher.out and "without their meta" in publisher.err


def test_a_reply_to_a_released_publisher_is_an_error(lab, released):
    old = released / "python"
    publisher = lab.python("-c", PUBLISH, old, env={"PYTHONPATH": old})
    words = "-c", PRINT_AND_REPLY, publisher.address, "sesame"
    consumer = lab.python(*words, env={"PYTHONPATH": TODAY / "python"})
    consumer.finish()
    publisher.finish()
    assert consumer.err.count("protocol version 1") == 4 and publisher.out == "4\n"


def test_the_examples_cross(lab, ends):
    producer = start(lab, ends[0], "127.0.0.1:0", program="example_producer", report=False)
    consumer = start(lab, ends[1], producer.address, program="example_consumer", report=False)
    consumer.finish()
    producer.finish()
    assert consumer.out.splitlines() == [f"{n} {5 * n * (n - 1)} {n}" for n in range(10)]


def test_an_invitation_crosses(lab, release, ends):
    producer = start(lab, ends[0], "invite", program=f"compat_{release}", report=False)
    until(lambda: producer.out.endswith("\n"), "the invitation")
    start(lab, ends[1], "recv", producer.out.strip(), HOST, "--save=out.npy").finish()
    producer.finish()
    assert np.load(lab.folder / "out.npy").tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("path", PATHS)
def test_a_relay_s_full_disk_costs_a_released_consumer_no_frame(lab, released, path):
    env, flags, _, _ = PATHS[path]
    failing = lab.relay(SMALL, source=UDP, output=SERVED, options=["--save=out.npy"], env=env)
    sound = lab.relay(SMALL, source=UDP, output=SERVED, env=env)
    consumer = start(lab, released, "recv", failing.address, sound.address, *flags, env=env)
    ports = failing.ports[0], sound.ports[0]
    resource.prlimit(failing.popen.pid, resource.RLIMIT_FSIZE, (8192, 8192))
    send_to(ports[0], small_packets(range(30)))
    published = failing.finish(1)["frames"]["published"]
    send_to(ports[1], small_packets(range(5)))
    sound.stop()
    assert consumer.finish()["frames"] == clean(published + 5)


def test_a_released_consumer_waits_for_the_successor_of_a_relay_that_was_cut_short(lab, released):
    output = {**SERVED, "listen": free_address()}
    consumer = start(lab, released, "recv", output["listen"], HOST)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as squatter:
        squatter.bind(("127.0.0.1", 0))
        taken = f"127.0.0.1:{squatter.getsockname()[1]}"
        lab.relay(SMALL, source={**UDP, "listen": taken}, output=output).finish(2)
    lab.relay(DQRI, source=generator(5), output=output).finish()
    assert consumer.finish()["frames"]["received"] == 5


@pytest.mark.parametrize("step", [1, 2, 5])
def test_both_builds_put_an_id_in_the_same_shard(lab, ends, step):
    layout = {**SMALL["layout"], "frame_step": step}
    output = {**SERVED, "wait_for": 3}
    pipeline = lab.pipeline(SMALL, layout=layout, source=generator(60), output=output)
    addresses = [start(lab, build, "run", pipeline).address for build in ends]
    workers = [
        start(lab, ends[1], "recv", *addresses, HOST, f"--by-id={k}/3", f"--metadata={k}.jsonl")
        for k in range(3)
    ]
    for k, worker in enumerate(workers):
        assert worker.finish()["frames"]["received"] == 40
        lines = (lab.folder / f"{k}.jsonl").read_text().splitlines()
        assert {json.loads(line)["id"] % 3 for line in lines} == {k}
        assert "warning" not in worker.err


PASS_ON_WITH_FIELDS = """
import sys, headrace, numpy as np
options = {"shape": 2, "dtype": "uint8", "wait_for": 1, "timeout": 60}
options["fields"] = sys.argv[1:] or None
with headrace.publish("127.0.0.1:0", **options) as out:
    print("listening on", out.address, file=sys.stderr, flush=True)
    out.wait_for(1)
    given = {"ids": [7, 9], "gaps": [0, 1], "fields": {"scan": [3, 4]}, "missing": [[], [(1, 1)]]}
    out.send(np.ones((2, 2), "uint8"), **given)
"""


@pytest.mark.parametrize("declared", [[], ["scan"]], ids=["late", "declared"])
def test_a_released_consumer_gets_identities_and_only_declared_fields(lab, released, declared):
    today = {"PYTHONPATH": TODAY / "python"}
    publisher = lab.python("-c", PASS_ON_WITH_FIELDS, *declared, env=today)
    files = "--save=out.npy", "--metadata=out.jsonl"
    report = start(lab, released, "recv", publisher.address, HOST, *files).finish()
    publisher.finish()
    lines = [json.loads(line) for line in (lab.folder / "out.jsonl").read_text().splitlines()]
    assert [line["id"] for line in lines] == [7, 9] and report["frames"]["gaps"] == 1
    assert [line.get("fields", {}).get("scan") for line in lines] == (
        [3, 4] if declared else [None, None]
    )
    assert np.load(lab.folder / "out.npy").tolist() == [[1, 1], [1, 0]]
    assert ("without them" in publisher.err) == (not declared)


@pytest.mark.parametrize("path", PATHS)
def test_a_released_consumer_connects_again_for_new_values_and_loses_nothing(lab, released, path):
    env, flags, _, _ = PATHS[path]
    relay = Steered(lab, DQRI, stages=SCALE, source=generator(10**9), env=env)
    consumer = start(lab, released, "recv", relay.address, "--verify", *flags, env=env)
    for count, offset in enumerate([5, -100, 9], 1):
        relay.change(offset=offset)
        until(lambda count=count: consumer.err.count("connected again") == count, "its return")
    relay.change(offset=1)  # The relay waits for the consumer, although its stream ends.
    ledger = relay.process.stop()
    assert consumer.finish()["frames"] == clean(ledger["frames"]["published"])
    assert "values have changed" in consumer.err


PRINT_CHUNKS = """
import sys, headrace
for batch in headrace.subscribe(sys.argv[1], memory="host", timeout=60):
    print(*batch.ids, *batch.complete, batch.dtype, int.from_bytes(batch.numpy()[0, :8].tobytes()))
"""


def test_a_released_consumer_gets_compressed_frames_as_messages(lab, released):
    relay = Steered(lab, stages=[COMPRESS], assemble={"incomplete": "deliver"})
    consumer = lab.python(
        "-c", PRINT_CHUNKS, relay.address, env={"PYTHONPATH": released / "python"}
    )
    number = relay.arm(frames=3)
    send_to(relay.process.ports[0], small_packets(range(3))[:-1])
    relay.finish(number)
    relay.process.stop()
    consumer.finish()
    assert consumer.out.splitlines() == [f"{n} {n < 2} uint8 1024" for n in range(3)]
