"""Data modules of whole fields."""
