"""`quark view`: its arguments, and the viewer in which Quark draws."""
