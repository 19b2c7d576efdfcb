"""Centred and restored maps, and what is measured on them."""
