"""Builds the kernels with ninja on first use. They are plain C libraries, so a build takes seconds."""

import ctypes
import hashlib
import shlex
import subprocess
from functools import cache
from pathlib import Path

import torch

from ns_common.errors import UserError
from ns_common.files import written
from ns_common.native.toolchain import cache_folder, cxx, require_compilers

_SOURCES = Path(__file__).parent
"""The folder of the headers and the two launchers."""
_COMMON = ["-std=c++17", "-O3", "-shared"]
"""The flags for both compilers."""
_VECTOR_FLAGS = {
    "AVX512": ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma"],
    "AVX2": ["-mavx2", "-mfma"],
    "AS_DEVICE": ["-DAS_DEVICE"],
}
"""The host's flags, by torch's name for the CPU's capability. AS_DEVICE runs the GPU's code on the host, for tests."""


@cache
def library(device: torch.device) -> ctypes.CDLL:
    """The kernels for this device. They are built if the cache lacks them."""
    if device.type == "cuda":
        return ctypes.CDLL(str(build_for_gpu("sm_{}{}".format(*torch.cuda.get_device_capability(device)))))
    return ctypes.CDLL(str(build_for_host(torch.backends.cpu.get_cpu_capability())))


def build_for_host(vectors: str, *flags: str) -> Path:
    return _build(
        [cxx(), *_COMMON, "-fPIC", "-fopenmp", "-ffp-contract=fast", *_VECTOR_FLAGS.get(vectors, []), *flags],
        "host.cpp",
    )


def build_for_gpu(architecture: str) -> Path:
    return _build(["nvcc", *_COMMON, "-Xcompiler=-fPIC", "--use_fast_math", f"-arch={architecture}"], "device.cu")


def _build(command: list[str], source: str) -> Path:
    """Gives the library that `command` makes of `source`. Its name is a hash of the command and of all sources."""
    contents = b"".join(path.read_bytes() for path in [_SOURCES / source, *sorted(_SOURCES.glob("*.h"))])
    name = f"{Path(source).stem}-{hashlib.sha256(contents + str(command).encode()).hexdigest()[:16]}.so"
    built = cache_folder(holding=name) / name
    if built.exists():
        return built
    require_compilers(cuda=source.endswith(".cu"))
    print("Compiling Quark's kernels. Later runs reuse them.", flush=True)
    with written(built) as scratch:  # So two builds at once, or a killed one, do no harm.
        line = shlex.join([*command, str(_SOURCES / source)]).replace("$", "$$")
        rules = f"rule compile\n  command = {line} -o $out\nbuild {name}: compile\n"
        scratch.with_name("build.ninja").write_text(rules)
        result = subprocess.run(["ninja"], cwd=scratch.parent, capture_output=True, text=True)
        if result.returncode:
            raise UserError(f"Quark's kernels did not compile:\n{result.stdout}{result.stderr}")
    return built
