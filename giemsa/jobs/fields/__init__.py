"""The job of a model for whole fields."""
