"""Structure from motion: which images to match, their poses by COLMAP, and which way is up."""
