"""The viewer in headless Chromium. Screenshots stay in pytest's temporary folder."""

import re
import shutil
import socket
import threading
import time
from dataclasses import replace
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

import imageio.v3 as iio
import numpy as np
import psutil
import pytest
from nerfstudio.configs.base_config import ViewerConfig
from playwright.sync_api import expect
from viser import ViserServer

from ns_common.host.config import RunConfig
from ns_common.host.viewer.offline import serve_offline_pages
from ns_common.procedural.folder import write_folder

CANVAS = {"x": 20, "y": 80, "width": 480, "height": 460}


@pytest.fixture
def browse(start, browser):
    """Starts a command that serves a viewer, and opens its page. A page that asks another host fails the test."""
    requests = []

    def open_page(*command, server_draws=True):
        with socket.create_server(("127.0.0.1", 0)) as probe:  # Tests run side by side, and would race for 7007.
            port = "--port" if command[0] == "quark" else "--viewer.websocket-port", probe.getsockname()[1]
        process, line = start(*command, *port, ready="http://")
        threading.Thread(target=list, args=[process.stdout], daemon=True).start()
        page = browser.new_page(viewport={"width": 900, "height": 700})
        page.on("request", lambda request: requests.append(request.url))
        page.on("websocket", lambda websocket: requests.append(websocket.url))
        page.goto(re.search(r"http://[\d.]+:\d+", line)[0])
        page.get_by_text(re.compile(r"Resolution: [1-9]" if server_draws else r"\d Gaussians")).wait_for(timeout=90_000)
        listening = {c.laddr.ip for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        if server_draws:
            page.get_by_role("button", name="Hide Train Cams").click()
        return page

    yield open_page
    assert {urlsplit(url).hostname for url in requests if not url.startswith(("blob:", "data:"))} == {"127.0.0.1"}


def field(page, label):
    return page.locator(f"xpath=//label[normalize-space()='{label}']/ancestor::div[.//input][1]//input").first


def slider(page, label):
    return page.locator(
        f"xpath=//label[normalize-space()='{label}']/ancestor::div[.//input][1]//input[not(@type='hidden')]"
    )


def wait_for_picture(page, path, accept):
    deadline = time.monotonic() + 60
    while not accept(picture := iio.imread(page.screenshot(clip=CANVAS))[..., :3].astype(float)):
        assert time.monotonic() < deadline, f"no such picture came; see {path}"
        page.wait_for_timeout(300)
    page.screenshot(path=path)
    return picture


def settled(page, path, unlike=()):
    """Waits for a picture that has stopped changing, and differs from each in `unlike`."""
    last = [None]

    def accept(picture):
        still, last[0] = np.array_equal(picture, last[0]), picture
        return still and all(np.abs(picture - other).mean() > 4 for other in unlike)

    return wait_for_picture(page, path, accept)


def show(page, output):
    field(page, "Output type").click()
    page.get_by_role("option", name=output, exact=True).first.click()


def test_ns_viewer_shows_each_output(browse, config, tmp_path):
    page = browse("ns-viewer", "--load-config", config)
    wait_for_picture(page, tmp_path / "rgb.png", lambda picture: picture.std() > 20)
    expect(page.get_by_text(re.compile(r"Resolution: (512x|\d+x512)"))).to_be_visible(timeout=60_000)
    pictures = [settled(page, tmp_path / "rgb.png")]
    assert (pictures[0].max(-1) < 50).mean() < 0.02, "the first view should be full of the scene"
    quark = config.parents[1].name == "quark-ldm"
    for output in ["depth", "accumulation"] + ["sources"] * quark:
        show(page, output)
        pictures.append(settled(page, tmp_path / f"{output}.png", pictures))
    if quark:
        expect(field(page, "Sources")).to_have_value(re.compile(r"(\d{4}\.png(, )?){8}"))
        assert not {"0000.png", "0008.png", "0016.png"} & set(field(page, "Sources").input_value().split(", "))
        show(page, "rgb")
        slider(page, "Layer").fill("4")
        settled(page, tmp_path / "layer.png", pictures)
    else:
        page.get_by_role("tab", name="Export").click()
        page.get_by_role("button", name="Generate Command").click()
        expect(page.get_by_text(re.compile("ns-export gaussian-splat"))).to_be_visible()


def test_quark_view_draws_a_moved_run_and_a_file_in_the_browser(browse, in_process, runs, capture, tmp_path):
    moved = shutil.copytree(runs["quark-gs"].parent, tmp_path / "moved")
    page = browse("quark", "view", moved, server_draws=False)
    sky, ground = np.array_split(wait_for_picture(page, tmp_path / "run.png", lambda picture: picture.mean() > 70), 2)
    above, below = np.array_split(capture.photos[8].pixels.numpy(), 2)
    assert (
        np.abs(sky.mean((0, 1)) - above.mean((0, 1))).max()
        < 40
        > np.abs(ground.mean((0, 1)) - below.mean((0, 1))).max()
    )
    page.close()
    in_process("quark", "export", moved, tmp_path / "scene.sog")
    page = browse("quark", "view", tmp_path / "scene.sog", server_draws=False)
    upright = wait_for_picture(page, tmp_path / "file.png", lambda picture: picture.std() > 20)
    field(page, "Stand it").click()
    page.get_by_role("option", name="upside down").click()
    settled(page, tmp_path / "turned.png", [upright])


def test_quark_view_needs_no_run_and_plays_a_moving_scene(browse, film, tmp_path, monkeypatch):
    write_folder(
        replace(film, names=[f"{name[:4]}<img src=x onerror=alert(1)>.png" for name in film.names]), tmp_path / "film"
    )
    monkeypatch.chdir(tmp_path)
    before, page = sorted(tmp_path.rglob("*")), browse("quark", "view", "film")
    assert sorted(tmp_path.rglob("*")) == before
    wait_for_picture(page, tmp_path / "rgb.png", lambda picture: picture.std() > 20)
    first, last = (re.compile(rf"^(({names})<img [^>]+>\.png(, )?){{5}}$") for names in ("000[0-4]", "001[0-4]"))
    expect(field(page, "Sources")).to_have_value(first)
    expect(page.locator("img[onerror]")).to_have_count(0)
    slider(page, "Time").fill("1")
    expect(field(page, "Sources")).to_have_value(last, timeout=30_000)
    field(page, "Play").check()
    for instant in first, last:
        page.wait_for_function(
            "([input, names]) => RegExp(names).test(input.value)",
            arg=[field(page, "Sources").element_handle(), instant.pattern],
        )


@pytest.mark.parametrize("method", ["quark-gs", "quark-ldm"])
def test_the_viewer_follows_training(browse, capture_folder, tmp_path, method):
    quick = ["--pipeline.model.procedural-share", 0, "--pipeline.model.crop", 32] * (method == "quark-ldm")
    page = browse("ns-train", method, "--data", capture_folder, "--output-dir", tmp_path, *quick)
    expect(page.get_by_text(re.compile(r"Step: [1-9]"))).to_be_visible(timeout=90_000)
    page.get_by_role("button", name="Pause Training").click()
    wait_for_picture(page, tmp_path / "training.png", lambda picture: picture.std() > 20)


def test_the_server_gives_out_only_the_pages_own_files(tmp_path):
    (tmp_path / "notes.txt").write_text("private")
    serve_offline_pages()
    server = ViserServer("127.0.0.1", 18007, verbose=False)  # It takes the next free port.

    def status(path):
        connection = HTTPConnection("127.0.0.1", server.get_port())
        connection.request("GET", path)
        return connection.getresponse().status

    assert status("/logo.svg") == 200 and status("/.." * 30 + quote(str(tmp_path / "notes.txt"))) == 404
    server.stop()


@pytest.mark.parametrize(("flags", "host"), [([], "127.0.0.1"), (["--viewer.websocket-host", "0.0.0.0"], "0.0.0.0")])
def test_ns_viewers_wildcard_counts_only_when_typed(monkeypatch, flags, host):
    monkeypatch.setattr("sys.argv", ["ns-viewer", *flags])
    config = RunConfig()
    config.viewer = ViewerConfig()
    assert config.viewer.websocket_host == host
