"""Standing a model upright: finding which way is up, and turning the model and its sideways photos to suit."""
