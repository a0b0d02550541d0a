"""What the built libraries export, what they load, and where they look for it."""

import re
import subprocess

import pytest
from harness import BIN, ROOT

LIB = BIN.parent / "lib"
CLIENT, RELAY = LIB / "libheadrace_client.so", LIB / "libheadrace.so"
PUBLIC_CLASSES = {
    *("Error", "InputError", "ArrayType", "StreamInfo", "Batch", "Subscriber"),
    *("Publisher", "Sending", "Slot", "Offer", "Wakeup", "Identity", "RelayEvent"),
}
PUBLIC_FUNCTIONS = {"name_of", "size_of", "read_token"}
C_HEADER = (ROOT / "include/headrace/headrace.h").read_text()
C_FUNCTIONS = set(re.findall(r"HEADRACE_API [^(]*\b(headrace_\w+)\(", C_HEADER))

pytestmark = pytest.mark.skipif(not RELAY.exists(), reason="this build's libraries are static")


def output_of(*command):
    return subprocess.check_output(command, text=True, timeout=60)


def exported(library):
    """Names without their parameters, such as `headrace::Batch::size`."""
    lines = output_of("nm", "--dynamic", "--defined-only", "--demangle", library).splitlines()
    symbols = (line.split(" ", 2)[2] for line in lines)
    return {re.sub(r"^(typeinfo|typeinfo name|vtable) for |[\[(].*", "", name) for name in symbols}


@pytest.mark.parametrize(("library", "more"), [(CLIENT, set()), (RELAY, {"Pipeline"})])
def test_only_the_public_api_is_exported(library, more):
    assert exported(library) >= C_FUNCTIONS
    names = [name.split("::") for name in exported(library) - C_FUNCTIONS]
    assert {name[0] for name in names} == {"headrace"}
    assert {name[1] for name in names} == PUBLIC_CLASSES | PUBLIC_FUNCTIONS | more
    assert [name for name in names if len(name) > 3] == [], "members of private nested classes"


def test_the_main_library_exports_all_that_the_client_does():
    assert exported(CLIENT) < exported(RELAY)


def test_the_command_does_not_carry_the_c_api():
    assert "headrace_subscriber_open" not in output_of("nm", BIN / "headrace")


def test_a_client_loads_nothing_that_only_a_relay_needs():
    relay_only = re.compile(r"hdf5|curl|hwloc|yaml|hwy|libssl|zmq|cbor|tiff")
    assert relay_only.search(output_of("ldd", RELAY))
    for file in CLIENT, BIN / "example_consumer", BIN / "example_producer":
        loaded = [line.split()[0] for line in output_of("ldd", file).splitlines()]
        assert "libucp.so.0" in loaded
        assert list(filter(relay_only.search, loaded)) == []


@pytest.mark.parametrize("library", [CLIENT, RELAY])
def test_sonames_have_versions(library):
    assert f"soname: [{library.name}.0]" in output_of("readelf", "--dynamic", library)


@pytest.mark.parametrize("library", [CLIENT, RELAY])
def test_no_internals_of_libstdcxx_are_defined(library):
    internals = re.compile(r"__cxa_call_terminate|_M_replace_cold|ios_base_library_init")
    for table in [], ["--dynamic"]:
        assert not internals.search(output_of("nm", "--defined-only", *table, library))


def test_no_search_path_names_the_current_directory():
    files = [*BIN.iterdir(), *LIB.glob("*.so"), *BIN.parent.glob("python/headrace/*.so")]
    entries = {}
    # In the bundle, some programs are scripts.
    for file in (file for file in files if file.read_bytes().startswith(b"\x7fELF")):
        for path in re.findall(r"r(?:un)?path: \[(.*)\]", output_of("readelf", "--dynamic", file)):
            entries.update(dict.fromkeys(path.split(":"), file.name))
    assert entries
    assert {e: file for e, file in entries.items() if not e.startswith(("/", "$ORIGIN"))} == {}
