"""Microscope fields drawn from a seed. No real picture, or any part of one, goes into them."""

from giemsa.fields.drawing.camera import Camera
from giemsa.fields.drawing.fields import DrawnField, draw_photograph, draw_training_field

__all__ = ["Camera", "DrawnField", "draw_photograph", "draw_training_field"]
