"""`python -m benchmarks` lists every benchmark, and `python -m benchmarks NAME` runs one."""

import sys

import tyro

from benchmarks import commands, endurance, exports, quark_quality, quark_speed, splat_quality, splat_speed

_MODULES = splat_quality, splat_speed, quark_quality, quark_speed, exports, commands, endurance


def main() -> None:
    benchmarks = {
        function.__name__.replace("_", "-"): function for module in _MODULES for function in module.BENCHMARKS
    }
    if len(sys.argv) > 1:
        tyro.extras.subcommand_cli_from_dict(benchmarks)
        return
    for name, function in benchmarks.items():
        print(f"{name:24}{(function.__doc__ or '').splitlines()[0]}")
    print("\n`python -m benchmarks NAME --help` shows one's arguments, and `make gpu-check` checks and times a GPU.")


if __name__ == "__main__":
    main()
