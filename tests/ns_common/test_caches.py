"""Where compiled kernels are kept, when the home or the installation cannot be written."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import ns_common
from ns_common.native.toolchain import cache_folder
from quark_ns.cuda import build

KERNEL = """
import numpy as np
from ns_common.native.kernel import parallel

@parallel
def squares(job, out):
    out[job] = job * job

squares(4, out := np.zeros(4))
assert out.tolist() == [0, 1, 4, 9]
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The temporary folder of a user whose home lies under a regular file, where not even root can write."""
    (tmp_path / "file").touch()
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "file/home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    for variable in "XDG_CACHE_HOME", "NUMBA_CACHE_DIR":
        monkeypatch.delenv(variable, raising=False)
    return tmp_path / "tmp"


def test_the_cache_is_in_the_home_if_that_can_be_written(temporary, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache_folder() == tmp_path / ".cache/quark-ns" and not any(temporary.iterdir())


def test_without_a_home_the_cache_is_private_and_is_reused(temporary):
    folder = cache_folder()
    assert folder.parent == temporary and folder.stat().st_mode & 0o777 == 0o700 and cache_folder() == folder


def test_a_folder_that_someone_else_could_have_filled_is_not_used(temporary, tmp_path, monkeypatch):
    (opened := cache_folder()).chmod(0o777)
    (linked := cache_folder()).rename(tmp_path / "elsewhere")
    linked.symlink_to(tmp_path / "elsewhere")
    own = cache_folder()
    monkeypatch.setattr(os, "getuid", lambda: own.stat().st_uid + 1)
    assert len({opened, linked, own, cache_folder()}) == 4


def test_kernels_are_cached_with_no_home_and_a_read_only_installation(temporary, tmp_path):
    (tmp_path / "kernels.py").write_text(KERNEL)
    shutil.copytree(Path(ns_common.__file__).parent, tmp_path / "ns_common", ignore=shutil.ignore_patterns("__py*"))
    (tmp_path / "ns_common/native/__pycache__").touch()  # Numba cannot make this folder now.
    subprocess.run([sys.executable, tmp_path / "kernels.py"], check=True)
    assert any(cache_folder().rglob("*.nbc"))


def test_quarks_kernels_are_looked_for_in_the_cache_folder(request):
    vectors = torch.backends.cpu.get_cpu_capability()
    built = build.build_for_host(vectors)
    request.getfixturevalue("temporary")
    copy = shutil.copy(built, cache_folder())  # This saves compiling them again.
    assert build.build_for_host(vectors) == Path(copy)
