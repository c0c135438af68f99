"""Sweeps: what their trials share, the checks around Hydra's multirun, and the ranking."""
