"""Dask clusters, their workers, and waiting for their tasks."""
