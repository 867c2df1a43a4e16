"""Checks for the compilers that kernels are built with on first use."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

from ns_common.errors import UserError


def require_compilers(cuda: bool) -> None:
    """Says what is missing, if anything, and puts this environment's ninja on PATH."""
    scripts = sysconfig.get_path("scripts")
    if not shutil.which("ninja"):
        os.environ["PATH"] += os.pathsep + scripts
    if not shutil.which(cxx()):
        raise UserError(
            f"No C++ compiler was found ({cxx()}). Install one, as with `apt install g++`, or name it in CXX."
        )
    if cuda and not shutil.which("nvcc"):
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        if not (toolkit / "nvcc").exists():
            raise UserError(
                "This machine has a GPU, but no nvcc to build its kernels. Install the CUDA toolkit that matches "
                "torch and put nvcc on PATH, or use the CPU by setting CUDA_VISIBLE_DEVICES to an empty value."
            )
        os.environ["PATH"] += os.pathsep + str(toolkit)
    if cuda:
        _offer_toolkit()


def _offer_toolkit() -> None:
    """torch looks for CUDA's headers beside nvcc, and misses them where that is a link or a script. nvcc knows."""
    plan = subprocess.run(["nvcc", "--dryrun", "-c", "none.cu"], capture_output=True, text=True).stderr
    for top in re.findall(r"^#\$ TOP=(.+)", plan, re.MULTILINE):
        for variable, folder in ("CPATH", "include"), ("LIBRARY_PATH", "lib64"), ("LIBRARY_PATH", "lib"):
            os.environ[variable] = os.pathsep.join(filter(None, [os.environ.get(variable), str(Path(top, folder))]))


def cxx() -> str:
    return os.environ.get("CXX", "c++")
