"""Whole microscope fields, in plain functions: drawing them, finding their cells and judging their quality."""
