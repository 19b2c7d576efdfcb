"""A quick fit of positive Gaussians and station gains, from which a run's defaults are read.

It runs on the host, one band at a time, and uses no random numbers.
"""
