"""Reading clinical tables."""
