"""`quark view`: its arguments, the viewer in which Quark draws, and the one for splats."""
