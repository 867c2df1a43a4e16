"""Laying out a report. The template escapes every name, and none is drawn into a plot."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from quark_cli.report.scoring import LARGEST_ERROR, Assessment, View

_SCORES = {
    "psnr": ("PSNR", "{:.2f}"),
    "ssim": ("SSIM", "{:.3f}"),
    "lpips": ("LPIPS", "{:.3f}"),
    "cc_psnr": ("corrected PSNR", "{:.2f}"),
    "cc_ssim": ("corrected SSIM", "{:.3f}"),
    "cc_lpips": ("corrected LPIPS", "{:.3f}"),
    "fps": ("fps", "{:.1f}"),
}
"""These are the column heading and the number format of each score, in the order of the table."""
_CURVES = {"psnr": "PSNR of two held-out photos, dB", "loss": "Training loss", "gaussian_count": "Gaussians"}
"""Each of these keys of a run's history gets a plot with this title."""


def page(runs: list[Assessment]) -> str:
    """Gives the HTML of the report on these runs."""
    colours = [to_hex(colormaps["tab10"](index % 10)) for index in range(len(runs))]
    captures: dict[Path, dict[tuple[str, int], dict[int, View]]] = {}
    for number, run in enumerate(runs):
        for index, view in enumerate(run.views):  # Runs that share a capture and a split share their rows.
            captures.setdefault(view.capture, {}).setdefault((view.name, index), {})[number] = view
    curves = {
        title: _plot(runs, colours, key, title)
        for key, title in _CURVES.items()
        if any(key in row for run in runs for row in run.history)
    }
    scores = {key: form for key, form in _SCORES.items() if any(key in run.means for run in runs)}
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("page.html").render(
        runs=runs, colours=colours, captures=captures, curves=curves, scores=scores, largest_error=LARGEST_ERROR
    )


def _plot(runs: list[Assessment], colours: list[str], key: str, title: str) -> str:
    """Plots one key of each run's history against time, and gives the SVG as a data URL."""
    figure, file = Figure((4.6, 3), layout="constrained"), io.BytesIO()
    axes = figure.add_subplot(title=title, xlabel="minutes", yscale="log" if key == "loss" else "linear")
    axes.grid(alpha=0.3)
    for run, colour in zip(runs, colours, strict=True):
        rows = [row for row in run.history if key in row]
        axes.plot([row["seconds"] / 60 for row in rows], [row[key] for row in rows], ".-", color=colour, markersize=3)
    figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
