"""The command line. Only this layer knows Hydra."""
