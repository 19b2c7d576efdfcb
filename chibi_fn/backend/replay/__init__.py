"""Recording what a pure function does to its arrays, and replaying that without its overhead.

`nodes` and `functions` record. `host` replays on NumPy. `cuda` replays on CuPy, as a graph of the
kernels that `fusion` plans and `source` writes.
"""
