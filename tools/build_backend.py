"""pip's way in: scikit-build-core, and conda-forge's libraries where this machine lacks its own."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build

build_sdist = build.build_sdist
get_requires_for_build_sdist = build.get_requires_for_build_sdist
get_requires_for_build_wheel = build.get_requires_for_build_wheel
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel

ENVIRONMENT = Path(".env").absolute()
PACKAGING = Path("build/packaging").absolute()
# The module chooses these as it is imported.
NOT_CARRIED = ("libuc[mpst].so*", "libcuda*", "libdaqiri*")
NOT_FOR_WHEELS = ("-DPython_EXECUTABLE", "-DCMAKE_INSTALL_RPATH")


def _why_not_the_systems(options: list[str]) -> str:
    if not shutil.which("cmake"):
        return "There is no cmake."
    has_conda = any(map(shutil.which, ("micromamba", "mamba", "conda")))
    if has_conda and shutil.which("nvidia-smi") and not shutil.which("nvcc"):
        return "There is a GPU, but no nvcc."
    with tempfile.TemporaryDirectory() as folder:
        command = ["cmake", "-B", folder, "-DHEADRACE_TESTS=OFF", "-DHEADRACE_PYTHON=OFF", *options]
        tried = subprocess.run(command, capture_output=True, text=True, check=False)
    return tried.stderr if tried.returncode else ""


def _install_environment(why: str) -> list[str]:
    """Returns CMake's options for it."""
    script = """root=$PWD; source tools/environment.sh; client=$(conda_client)
        [[ -n $client || -f $prefix/.installed ]] && use_conda "$client" &&
        install_packaging_tools &&
        printf '%s\\n' "${cmake_options[@]}" """
    made = subprocess.run(["bash", "-ec", script], stdout=subprocess.PIPE, text=True, check=False)
    if made.returncode:
        sys.exit(
            f"{why}\nPut micromamba, mamba or conda on the PATH, and this build fetches what it"
            " needs; or install the libraries that docs/install.md lists."
        )
    os.environ["PATH"] = f"{ENVIRONMENT}/bin:{os.environ['PATH']}"
    options = [line for line in made.stdout.splitlines() if not line.startswith(NOT_FOR_WHEELS)]
    # Debian's Python has one header outside its own folder.
    return [*options, "-DCMAKE_CXX_FLAGS=-idirafter/usr/include", "-DHEADRACE_WERROR=OFF"]


def _options_for_old_systems() -> list[str]:
    """Returns CMake's options for a wheel that needs no more than GCC 8's runtime libraries.

    Nothing in the environment needs a glibc past 2.28, but our code, yaml-cpp, ZeroMQ, Highway and
    LERC need a newer libstdc++ or libgcc_s, and auditwheel always leaves those two to the system.
    """
    # Highway takes one conversion from GCC 12's libgcc_s, so it gets a copy under another name.
    # That routine's version is renamed too, or auditwheel would take it for a need of the system.
    libraries = PACKAGING / "lib"
    highway, libgcc = libraries / "libhwy-wheel.so.1", libraries / "libgcc_s-wheel.so.1"
    for copy in highway, libgcc:
        original = ENVIRONMENT / "lib" / copy.name.replace("-wheel", "")
        copy.write_bytes(original.read_bytes().replace(b"GCC_12.0.0", b"OWN_12.0.0"))
        subprocess.run(["patchelf", "--set-soname", copy.name, copy], check=True)
    rename = ["patchelf", "--replace-needed", "libgcc_s.so.1", libgcc.name, str(highway)]
    subprocess.run(rename, check=True)
    # The older ZeroMQ gets a name of its own, or auditwheel would carry the environment's.
    zeromq = libraries / "libzmq-wheel.so.5"
    shutil.copy(libraries / "libzmq.so.5", zeromq)
    subprocess.run(["patchelf", "--set-soname", zeromq.name, zeromq], check=True)
    # LERC is a codec for maps, so libtiff gets a stand-in for it.
    tiff, lerc = libraries / "libtiff-wheel.so.6", libraries / "libLerc-wheel.so.4"
    shutil.copy(ENVIRONMENT / "lib/libtiff.so.6", tiff)
    subprocess.run(["bash", "tools/refuse_calls.sh", lerc, tiff, "lerc_", "1"], check=True)
    subprocess.run(["patchelf", "--set-soname", tiff.name, tiff], check=True)
    subprocess.run(["patchelf", "--replace-needed", "libLerc.so.4", lerc.name, tiff], check=True)
    # The linker has to find the other codecs, which only the environment has.
    subprocess.run(["patchelf", "--set-rpath", f"{ENVIRONMENT}/lib:$ORIGIN", tiff], check=True)
    return [
        "-DHEADRACE_STATIC_LIBSTDCXX=ON",
        f"-Dyaml-cpp_LIBRARY={libraries}/libyaml-cpp.a",
        f"-Dhwy_LIBRARY={highway}",
        f"-Dzmq_LIBRARY={zeromq}",
        f"-Dtiff_LIBRARY={tiff}",
    ]


def _build(folder: str, settings: Any, metadata: str | None, options: list[str]) -> str:
    os.environ["SKBUILD_CMAKE_ARGS"] = ";".join(options)
    return str(build.build_wheel(folder, settings, metadata))


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    users = os.environ.get("CMAKE_ARGS", "").split()
    own = users if shutil.which("nvcc") else ["-DHEADRACE_CUDA=OFF", *users]
    why = "It has an environment." if ENVIRONMENT.exists() else _why_not_the_systems(own)
    if not why:
        return _build(wheel_directory, config_settings, metadata_directory, own)

    options = _install_environment(why) + _options_for_old_systems()
    os.environ.setdefault("CUDAARCHS", "80-real;90;100-real;120f-real")
    with tempfile.TemporaryDirectory() as folder:
        bare = Path(folder, _build(folder, config_settings, metadata_directory, options + users))
        command = [sys.executable, "-m", "auditwheel", "repair", "-w", f"{folder}/whole", str(bare)]
        command += [f"--exclude={pattern}" for pattern in NOT_CARRIED]
        variables = {
            **os.environ,
            "AUDITWHEEL_LD_LIBRARY_PATH": f"{ENVIRONMENT}/lib:{PACKAGING}/lib",
        }
        subprocess.run(command, env=variables, check=True)
        (whole,) = Path(folder, "whole").iterdir()
        shutil.copy(whole, wheel_directory)
    return whole.name
