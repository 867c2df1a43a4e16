"""Serving viser's page so that it asks nothing of any other host.

The stock page loads Google Analytics, and nerfstudio's title bar loads its logo from nerfstudio's site. Everything
else that the page needs, its font and its environment map included, already comes from the server.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from viser import _messages, infra

_ANALYTICS = re.compile(rb"(<!-- Google tag .*?-->)|<script\b(?:(?!</script>).)*gtag.*?</script>", re.DOTALL)
"""The script that loads Google's tag, the one that configures it, and the comment above them."""


def serve_offline_pages() -> None:
    """Makes each viser server that this process starts from now on serve a self-contained page.

    nerfstudio builds its viser server itself, and that listens at once, so the class is replaced where viser looks it
    up. viser has no hook for this; its version is pinned.
    """
    vars(infra)["WebsockServer"] = _OfflineServer


class _OfflineServer(infra.WebsockServer):
    """viser's server of web pages and websockets, without the analytics and the logo."""

    def __init__(self, *args: Any, http_server_root: Path | None = None, **kwargs: Any) -> None:
        files: Any = http_server_root and _ClientFiles(http_server_root)
        super().__init__(*args, **kwargs | {"http_server_root": files})

    def unsafe_send_message(self, message: infra.Message) -> None:
        if isinstance(message, _messages.ThemeConfigurationMessage) and message.titlebar_content:
            message = replace(message, titlebar_content={**message.titlebar_content, "image": None})
        super().unsafe_send_message(message)


@dataclass(frozen=True)
class _ClientFiles:
    """The client's folder, or a file in it, with the three operations of a Path that viser's server uses."""

    root: Path
    name: str = ""

    def __truediv__(self, name: str) -> "_ClientFiles":
        return replace(self, name=name)

    def exists(self) -> bool:
        """Tells whether this is one of the client's files. viser by itself would follow `..` to any file."""
        return ".." not in Path(self.name).parts and (self.root / self.name).is_file()

    def read_bytes(self) -> bytes:
        contents = (self.root / self.name).read_bytes()
        return _ANALYTICS.sub(b"", contents) if self.name.endswith(".html") else contents
