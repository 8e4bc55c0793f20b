# A start from the masks has the object's place, size and holes, which a sphere could never grow.
extends: ../scenes/shape.yaml
objects:
  it: {shape: hull}
target:
  objects:
    it: {mesh: ../scenes/shapes/ring.ply}
