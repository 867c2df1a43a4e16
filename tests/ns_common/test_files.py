import os
import subprocess
import sys
from pathlib import Path

import pytest

from ns_common.errors import UserError
from ns_common.files import written, written_folder
from tests.support.full_disk import full_disk


def names(folder):
    return sorted(os.listdir(folder))


def fill(folder):
    (folder / "images").mkdir()
    (folder / "images/a.png").write_text("a")
    (folder / "cameras.json").write_text("b")


def test_a_file_is_replaced_only_by_a_whole_one(tmp_path):
    path = tmp_path / ("long" * 63)
    with written(path) as scratch:
        scratch.write_text("good")
    with pytest.raises(UserError, match="Cannot write"), full_disk(1000), written(path) as scratch:
        scratch.write_bytes(bytes(2000))
    with pytest.raises(KeyboardInterrupt), written(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert names(tmp_path) == [path.name] and path.read_text() == "good"


def test_the_scratch_can_stay_out_of_the_files_folder(tmp_path):
    with written(tmp_path / "models/a.ckpt", scratch_in=tmp_path) as scratch:
        scratch.write_text("a")
        assert names(tmp_path / "models") == []
    assert names(tmp_path) == ["models"] and names(tmp_path / "models") == ["a.ckpt"]


@pytest.mark.parametrize("writer, exists", [(written, False), (written_folder, False), (written_folder, True)])
def test_a_killed_writers_scratch_is_cleared_away(tmp_path, writer, exists):
    path = tmp_path / "out"
    if exists:
        path.mkdir()
    program = f"from ns_common.files import *\nwith {writer.__name__}(Path({str(path)!r})): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", program])
    assert list(tmp_path.rglob(".partial-*"))
    with writer(path) as scratch:
        scratch.touch()
    assert list(tmp_path.rglob("*")) == [path]


def test_a_live_writers_scratch_is_left_alone(tmp_path):
    with written(tmp_path / "out") as slow:
        slow.write_text("slow")
        with written(tmp_path / "out") as quick:
            quick.write_text("quick")
    assert (tmp_path / "out").read_text() == "slow"


@pytest.mark.parametrize("name", [".", "new/folder"])
def test_a_folder_appears_whole_or_not_at_all(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KeyboardInterrupt), written_folder(Path(name)) as scratch:
        fill(scratch)
        raise KeyboardInterrupt
    assert names(".") == [] if name == "." else names("new") == []
    with written_folder(Path(name)) as scratch:
        fill(scratch)
    assert names(name) == ["cameras.json", "images"] and Path(name, "images/a.png").read_text() == "a"
    with pytest.raises(UserError, match="not empty"), written_folder(Path(name)):
        pytest.fail("The work began.")


def test_a_folder_that_cannot_be_filled_is_emptied_again(tmp_path):
    with pytest.raises(UserError, match="Cannot write"), written_folder(tmp_path) as scratch:
        fill(scratch)
        (tmp_path / "cameras.json").mkdir()
    assert names(tmp_path) == ["cameras.json"]


def test_the_disk_fills_for_a_child_process_without_killing_it(tmp_path):
    with full_disk(1000):
        child = subprocess.run(["dd", "if=/dev/zero", f"of={tmp_path / 'x'}", "count=9"], capture_output=True)
    assert child.returncode == 1 and (tmp_path / "x").stat().st_size == 1000
