"""Synthetic skies, small problems and trial clusters that the tests and the benchmarks share."""
