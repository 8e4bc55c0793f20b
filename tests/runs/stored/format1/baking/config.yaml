objects:
  it:
    shape: box
    translation: [0.0, 0.0, 0.0]
    rotation: [0.0, 0.0, 0.0]
    scale: 0.6
views:
  orbit: 4
  width: 24
  height: 24
  fov: 45.0
  orthographic: false
  elevation: [20.0, -20.0]
render: {renderer: raster, shading: albedo, samples: 4, mip_bias: 0.0, bounces: 1,
  device: cpu}
target:
  objects:
    it:
      mesh: null
      shape: sphere
      texture: null
      color: [0.8, 0.3, 0.1]
      roughness: null
      metalness: null
      translation: [0.0, 0.0, 0.0]
      rotation: [0.0, 0.0, 0.0]
      scale: 1.0
      bop_id: null
parameters:
  it.vertex_translation: {remesh: true, max_vertices: 60}
  it.vertex_colors: {lr: 0.04}
bake: {size: 16, steps: 8}
steps: 38
early_stop: true
coarse_to_fine: true
seed: 0
tensorboard: false
losses: {color_l1: 1.0, mask: 1.0}
