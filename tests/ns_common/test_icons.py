from viser import Icon, _gui_api, _gui_handles, _icons

from ns_common.host.viewer.icons import read_icons_once


def test_icons_read_once_are_visers_own():
    read_icons_once()
    for icon in Icon.PLAYER_PLAY, Icon.TERMINAL_2:
        assert _gui_api.svg_from_icon(icon) == _gui_handles.svg_from_icon(icon) == _icons.svg_from_icon(icon)
