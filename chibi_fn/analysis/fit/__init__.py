"""How well the draws fit their data, and the gains that go with them."""
