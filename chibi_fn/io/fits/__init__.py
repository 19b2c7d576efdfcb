"""The axes and coordinates of FITS images, and writing maps."""
