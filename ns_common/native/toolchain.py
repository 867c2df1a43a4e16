"""What kernels are built with on first use: the compilers, and a folder to keep the results in."""

import os
import re
import shutil
import stat
import subprocess
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

from ns_common.errors import UserError

_PRIVATE_PREFIX = "quark-ns-cache-"
"""The start of the name of the cache folder of a user who has no home to write in. The rest is random."""


def cache_folder(holding: str | None = None) -> Path:
    """Returns the folder for compiled kernels. It can be written, or else it already has the file named `holding`.

    This is `quark-ns` in the user's cache. If the home is read-only or missing, it is a private temporary folder.
    """
    with suppress(OSError, RuntimeError):  # Path.home() raises RuntimeError for a user who has none.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "quark-ns")
        if not (holding and (folder / holding).is_file()):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        return folder
    return _private_temporary_folder()


def _private_temporary_folder() -> Path:
    """Returns the folder that an earlier command of this user made, or else a new one.

    Code is loaded from it, so a folder is reused only if it is no link, is this user's, and is closed to all others.
    """
    for folder in sorted(Path(tempfile.gettempdir()).glob(f"{_PRIVATE_PREFIX}*")):
        with suppress(OSError):
            status = folder.lstat()
            if status.st_uid == os.getuid() and stat.filemode(status.st_mode) == "drwx------":
                return folder
    return Path(tempfile.mkdtemp(prefix=_PRIVATE_PREFIX))


def require_compilers(cuda: bool) -> None:
    """Raises a UserError if a compiler is missing. Otherwise it sets up the environment in which kernels are built."""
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
        _add_toolkit_paths()
        if (cache := cache_folder()).name.startswith(_PRIVATE_PREFIX):  # torch would build gsplat in the home.
            os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(cache / "torch_extensions"))


def _add_toolkit_paths() -> None:
    """Adds CUDA's headers and libraries to the compiler's search paths, asking nvcc where they are.

    torch looks for them beside nvcc, and misses them where that is a link or a script.
    """
    plan = subprocess.run(["nvcc", "--dryrun", "-c", "none.cu"], capture_output=True, text=True).stderr
    for top in re.findall(r"^#\$ TOP=(.+)", plan, re.MULTILINE):
        for variable, folder in ("CPATH", "include"), ("LIBRARY_PATH", "lib64"), ("LIBRARY_PATH", "lib"):
            os.environ[variable] = os.pathsep.join(filter(None, [os.environ.get(variable), str(Path(top, folder))]))


def cxx() -> str:
    """Returns the command of the C++ compiler."""
    return os.environ.get("CXX", "c++")
