"""The `quark` command's entry point."""

import tyro

from ns_common.errors import reported
from quark_cli.demo import demo


@reported()
def main() -> None:
    tyro.extras.subcommand_cli_from_dict({"demo": demo})
