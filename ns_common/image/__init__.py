"""Comparing images: losses, metrics and the evaluation of held-out views."""
