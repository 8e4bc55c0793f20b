# Photographs with cameras go in, and a textured GLB comes out. Extend this file, and give `views`.
# As it stands, its photographs are renders of a ring.
objects:
  it: {shape: hull}
target:
  objects:
    it: {mesh: ../scenes/shapes/ring.ply}
views: {orbit: 16, width: 320, height: 320, elevation: [-50, -15, 15, 50]}
lights:
  room:
    type: harmonic
    coefficients: # Even from all sides, to start with.
      [[3.5, 3.5, 3.5], [0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0]]
render: {shading: lit}
parameters:
  it.vertex_translation: {remesh: true, max_vertices: 12000, smoothing: 2}
  it.vertex_colors: {}
  room.coefficients: {lr: 0.03}
losses: {color_l1: 1, mask: 3}
batch: 4
bake: {}
