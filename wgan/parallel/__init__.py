"""The parallel strategies, and the devices and processes that they run on.

Given an objective and a global batch, a strategy leaves the gradient of the global mean cost on the
weights.
"""
