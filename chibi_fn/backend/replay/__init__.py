"""Recording what a pure function does to its arrays, and replaying that without its overhead.

`nodes`, `functions` and `standard` record, and `pullbacks` adds derivatives to a recording. `host`
replays on NumPy, and `evaluation` on any library. `cuda` replays on CuPy, as a graph of the kernels
that `fusion` plans and `source` writes.
"""
