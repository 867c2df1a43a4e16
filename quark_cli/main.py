"""The `quark` command's entry point."""

import warnings

import tyro

from ns_common.errors import reported
from quark_cli.demo import demo
from quark_cli.export import export
from quark_cli.prepare import prepare
from quark_cli.render import render
from quark_cli.report.command import report
from quark_cli.view import view


@reported()
def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)  # These two are nerfstudio's, about torch.
    warnings.filterwarnings("ignore", module="nerfstudio")
    tyro.extras.subcommand_cli_from_dict(
        {command.__name__: command for command in (prepare, view, render, export, report, demo)}
    )
