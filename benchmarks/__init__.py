"""Measurements. Run each from the root of the clone: python -m benchmarks.NAME"""
