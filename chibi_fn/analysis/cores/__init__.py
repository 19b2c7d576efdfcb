"""The position of a jet's core at each band."""
