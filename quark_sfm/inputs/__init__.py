"""Turning photos and videos into images that are upright, in sRGB, with square pixels, and free of tags."""
