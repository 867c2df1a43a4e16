"""Fitting nerfstudio's viewer to these methods."""
