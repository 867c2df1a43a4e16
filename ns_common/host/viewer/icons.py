"""Reading viser's icons quickly.

viser reads through its archive of 4,000 icons for each button, which is most of the time that a viewer takes to open.
"""

import tarfile
from functools import cache

from viser import _gui_api, _gui_handles, _icons


def read_icons_once() -> None:
    """Makes viser take its icons from one reading of the archive. viser has no hook for this; its version is pinned."""
    for module in _gui_api, _gui_handles:
        vars(module)["svg_from_icon"] = lambda name: _svg_by_file_name()[f"{name}.svg"]


@cache
def _svg_by_file_name() -> dict[str, str]:
    with tarfile.open(_icons.ICONS_DIR / "tabler-icons.tar") as archive:
        return {member.name: file.read().decode() for member in archive if (file := archive.extractfile(member))}
