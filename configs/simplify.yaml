# Simplification by appearance: the mesh of 400 vertices that looks most like one of 10,242.
extends: ../scenes/shape.yaml
objects:
  it: {mesh: ../scenes/shapes/urchin.ply, scale: 1}
parameters:
  it.vertex_translation: {max_vertices: 400}
