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
render: {renderer: raster, shading: normals, samples: 4, mip_bias: 0.0, bounces: 1,
  device: cpu}
target:
  objects:
    it:
      roughness: null
      metalness: null
      mesh: null
      shape: sphere
      texture: null
      color: [0.8, 0.3, 0.1]
      translation: [0.0, 0.0, 0.0]
      rotation: [0.0, 0.0, 0.0]
      scale: 1.0
      bop_id: null
parameters:
  it.vertex_translation: {remesh: true}
stages:
- {polish: false}
- {steps: 30, polish: true}
steps: 240
early_stop: true
coarse_to_fine: true
seed: 0
tensorboard: false
