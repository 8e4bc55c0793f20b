# A sphere grows into the mesh whose normals and outlines the views show, and is remeshed as it goes.
objects:
  it: {shape: sphere, scale: 0.5}
target:
  objects:
    it: {mesh: shapes/urchin.ply, scale: 1}
views: {orbit: 12, width: 256, height: 256, elevation: [-50, -15, 15, 50]}
render: {shading: normals}
parameters:
  it.vertex_translation: {remesh: true}
