"""Models of whole fields."""
