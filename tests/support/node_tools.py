"""PlayCanvas's splat-transform and Khronos's glTF validator, which `make test` installs."""

import json
import subprocess
from pathlib import Path
from typing import Any

_MODULES = Path(__file__).parents[2] / ".venv/node/node_modules"
_VALIDATE = """
require('gltf-validator').validateBytes(new Uint8Array(require('fs').readFileSync(process.argv[1])))
    .then(report => console.log(JSON.stringify(report.issues.messages)))
"""


def splat_transform(*arguments: object) -> None:
    _node(_MODULES / "@playcanvas/splat-transform/bin/cli.mjs", "-q", "-w", "-g", "cpu", *arguments)


def gltf_errors(path: Path) -> list[dict[str, Any]]:
    """Less those for the extension's attribute names, which the validator does not know yet."""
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
