"""Training data: data sets, the sampling of crops, and augmentation."""
