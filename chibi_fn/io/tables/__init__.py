"""Tables as text: of stations, and of features."""
