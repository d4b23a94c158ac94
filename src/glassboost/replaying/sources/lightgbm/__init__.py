"""LightGBM: its model files, parameters, gradients, samples and bins."""
