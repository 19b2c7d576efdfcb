"""The pieces of a model as pure functions, their composition, and its posterior."""
