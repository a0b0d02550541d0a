import ctypes
from pathlib import Path

from headrace import _native, _ucx


def test_the_version_read_from_a_library_is_the_one_that_it_tells(tmp_path):
    library = Path(_native.ucx_library())
    tell = ctypes.CDLL(str(library)).ucp_get_version_string
    tell.restype = ctypes.c_char_p
    assert _ucx._minor_version(library.parent) == int(tell().split(b".")[1])
    assert _ucx._minor_version(tmp_path) == 0
