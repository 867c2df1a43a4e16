"""The viewer's icons."""

import tarfile
from unittest.mock import patch

from viser import Icon, _gui_api, _gui_handles, _icons

from ns_common.host.viewer import icons


def test_icons_read_once_are_visers_own():
    names = Icon.PLAYER_PLAY, Icon.TERMINAL_2
    expected = [_icons.svg_from_icon(name) for name in names]
    icons._svg_by_file_name.cache_clear()
    icons.read_icons_once()
    with patch.object(tarfile, "open", wraps=tarfile.open) as opening:
        for module in _gui_api, _gui_handles:
            assert [module.svg_from_icon(name) for name in names] == expected
    assert opening.call_count == 1
