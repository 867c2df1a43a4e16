"""What is done to a finished scene: transforming it, baking it from Quark's views, fusing a mesh, and exporting it."""
