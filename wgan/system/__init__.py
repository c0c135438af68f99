"""Launchers, signals, cores, files and the console. Nothing here knows about GANs."""
