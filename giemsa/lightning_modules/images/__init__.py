"""The image classifier and its parts."""
