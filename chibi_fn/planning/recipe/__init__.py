"""The built-in model, composed from public pieces. Each open setting adds a `Decision`.

The `Survey` is lazy, so a trial fit runs only if an open setting asks something of it.
"""
