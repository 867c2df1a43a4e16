"""Ray-traced scenes with known geometry, for the demo, for training Quark, and for the tests."""
