"""Training Quark's network."""
