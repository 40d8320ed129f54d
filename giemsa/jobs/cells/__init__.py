"""The job of an image classifier."""
