"""Starting the commands of this Python environment, such as ns-train, whether or not it is activated."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any


def command_line(program: str | Path, *arguments: object) -> list[str]:
    """Returns the words that run this environment's `program`. An absolute `program` is used as it is."""
    return [str(Path(sysconfig.get_path("scripts"), program)), *map(str, arguments)]


def start(program: str | Path, *arguments: object, **options: Any) -> subprocess.Popen[str]:
    """Starts `program`, with Popen's `options`. Its output is unbuffered, and lacks nerfstudio's torch warnings."""
    environment = os.environ | {"PYTHONWARNINGS": "ignore::FutureWarning", "PYTHONUNBUFFERED": "1"}
    return subprocess.Popen(command_line(program, *arguments), env=environment, text=True, **options)
