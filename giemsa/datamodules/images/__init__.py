"""Reading cell images."""
