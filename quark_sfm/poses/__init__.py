"""Structure from motion: which images to match, and their poses by COLMAP."""
