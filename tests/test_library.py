"""The package as a library: the manual's examples, and what a wheel holds."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parents[1]


def test_the_manuals_examples_run_without_nerfstudio(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)
    checks = """
from ns_common.image.metrics import psnr
assert psnr(view.colour, capture.photos[4].over((0, 0, 0))) > 25 and psnr(picture.colour, view.colour) > 22
"""
    script = "\n".join(["import sys; sys.modules['nerfstudio'] = None", *examples, checks])
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert {path.name for path in tmp_path.iterdir()} == {"scene", "view.png", "scene.ply", "scene.spz"}


def test_a_wheel_holds_every_file_of_the_packages(tmp_path):
    packages = "gs_ns", "quark_ns", "ns_common", "quark_sfm", "quark_cli"
    for name in packages:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "."], cwd=tmp_path, check=True)
    assert {name for name in ZipFile(next(tmp_path.glob("*.whl"))).namelist() if "dist-info" not in name} == expected
