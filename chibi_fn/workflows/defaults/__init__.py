"""Settings that the user left open, read from the data. Each adds its reason to `notes`.

The `Survey` is lazy, so a trial fit runs only if an open setting asks something of it.
"""
