"""Independent readers of splat files, which `make test` installs.

They are PlayCanvas's splat-transform, the build of Niantic's SPZ library that it brings, and Khronos's glTF validator.
"""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

_MODULES = Path(__file__).parents[2] / ".venv/node/node_modules"
_VALIDATE = """
require('gltf-validator').validateBytes(new Uint8Array(require('fs').readFileSync(process.argv[1])))
    .then(report => console.log(JSON.stringify(report.issues.messages)))
"""
_READ_SPZ = """
import { readFileSync } from 'fs'
import load from '@adobe/spz'
const spz = await load(), [axes, ...paths] = process.argv.slice(1)
const read = path => spz.loadSpzFromBuffer(readFileSync(path), { to: spz.CoordinateSystem[axes] })
console.log(JSON.stringify(paths.flatMap(path => Array.from(read(path).positions))))
"""


def splat_transform(*arguments: object) -> None:
    _node(_MODULES / "@playcanvas/splat-transform/bin/cli.mjs", "-q", "-w", "-g", "cpu", *arguments)


def spz_positions(paths: list[Path], axes: str) -> np.ndarray:
    """Returns the positions in all of these files, converted to `axes`, such as RDF."""
    output = _node("--input-type=module", "-e", _READ_SPZ, axes, *paths)
    return np.reshape(json.loads(output.splitlines()[-1]), (-1, 3))


def gltf_errors(path: Path) -> list[dict[str, Any]]:
    """Returns the validator's errors, less those for the extension's attribute names, which it does not know yet."""
    return [
        message
        for message in json.loads(_node("-e", _VALIDATE, path.absolute()))
        if message["severity"] == 0
        and not (
            message["code"] == "MESH_PRIMITIVE_INVALID_ATTRIBUTE" and "KHR_gaussian_splatting:" in message["pointer"]
        )
    ]


def _node(*arguments: object) -> str:
    command = [str(_MODULES / "node/bin/node"), *map(str, arguments)]
    return subprocess.run(command, cwd=_MODULES, check=True, stdout=subprocess.PIPE, text=True).stdout
