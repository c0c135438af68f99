"""Checks that keep a run from going wrong silently: probes before training, health during it."""
