"""Starting this environment's commands, whether or not it is activated."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any


def command_line(program: str | Path, *arguments: object) -> list[str]:
    """An absolute `program` is used as it is."""
    return [str(Path(sysconfig.get_path("scripts"), program)), *map(str, arguments)]


def start(program: str | Path, *arguments: object, **options: Any) -> subprocess.Popen[str]:
    """Its lines arrive as they are printed, without nerfstudio's warnings about torch. `options` are Popen's."""
    environment = os.environ | {"PYTHONWARNINGS": "ignore::FutureWarning", "PYTHONUNBUFFERED": "1"}
    return subprocess.Popen(command_line(program, *arguments), env=environment, text=True, **options)
