"""The `quark` command's entry point."""

import warnings

from ns_common.errors import reported
from quark_cli.interrupts import ending_on_signals


def main() -> None:
    """Runs the sub-command that the command line names. Imports come after Ctrl-C is taken care of."""
    with ending_on_signals(), reported():
        import tyro

        from quark_cli.demo import demo
        from quark_cli.export import export
        from quark_cli.prepare import prepare
        from quark_cli.render.command import render
        from quark_cli.report.command import report
        from quark_cli.view.command import view

        # nerfstudio warns of torch's deprecations, which a user can do nothing about.
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", module="nerfstudio")
        tyro.extras.subcommand_cli_from_dict(
            {command.__name__: command for command in (prepare, view, render, export, report, demo)}
        )
