"""Whether a run has converged, and what else casts doubt on it."""
