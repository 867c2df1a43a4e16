"""viser reads its archive of 4,000 icons through for each button, which is most of the time to open a viewer."""

import tarfile
from functools import cache

from viser import _gui_api, _gui_handles, _icons


@cache
def _archive() -> dict[str, str]:
    with tarfile.open(_icons.ICONS_DIR / "tabler-icons.tar") as archive:
        return {member.name: file.read().decode() for member in archive if (file := archive.extractfile(member))}


def read_icons_once() -> None:
    """viser has no hook for this. nerfstudio pins its version."""
    for module in _gui_api, _gui_handles:
        vars(module)["svg_from_icon"] = lambda name: _archive()[f"{name}.svg"]
