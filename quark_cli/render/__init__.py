"""`quark render`: its arguments, and the camera path files that it follows."""
