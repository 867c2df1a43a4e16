"""Ray-traced scenes with known geometry, for the demo and the tests."""
