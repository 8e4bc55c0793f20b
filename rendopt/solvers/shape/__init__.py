"""Fits of a whole surface: the visual hull, remeshing, polishing and texture baking."""
