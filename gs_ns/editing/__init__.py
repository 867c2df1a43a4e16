"""What is done to a finished scene: moving it, baking it from Quark's views, and fusing a mesh."""
