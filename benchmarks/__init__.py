"""Benchmarks, each beside its target. Run one as `python -m benchmarks.NAME --help`."""
