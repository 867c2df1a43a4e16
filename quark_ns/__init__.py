"""Quark (Flynn et al. 2024): new views from the nearest photos, through a layered depth map."""
