"""Living beside the stock parts of nerfstudio: its own methods' checkpoints, and its exporters."""
