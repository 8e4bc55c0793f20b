"""Turns scenes into images: the rasteriser, real redner, and the shading that they share."""
