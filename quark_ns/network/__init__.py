"""Quark's network. It takes a `Batch` of tensors and returns a layered depth map for each target.

All that comes from cameras and photos is prepared outside, by `quark_ns.sources.batching`. Depths here are always
normalised disparities, which run from 0 at the target's far plane to 1 at its near plane.
"""
