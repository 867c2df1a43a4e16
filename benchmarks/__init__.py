"""Benchmarks, each beside its target. `python -m benchmarks` lists them."""
