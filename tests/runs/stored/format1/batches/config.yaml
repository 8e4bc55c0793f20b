objects:
  a:
    shape: box
    translation: [0.0, 0.0, 0.0]
    rotation: [0.0, 0.0, 0.0]
    scale: 1.0
views:
  orbit: 4
  width: 24
  height: 24
  fov: 45.0
  orthographic: false
  elevation: [20.0, -20.0]
render: {renderer: raster, shading: normals, samples: 4, mip_bias: 0.0, bounces: 1,
  device: cpu}
parameters:
  a.rotation:
    init: [0.0, 9.0, 5.0]
    lr: 0.04
  a.vertex_translation: {init: 0.1, lr: 0.06928203230275509}
stages:
- parameters: [a.rotation]
  steps: 6
- {steps: 14}
batch: 1
steps: 20
early_stop: true
coarse_to_fine: true
seed: 0
tensorboard: false
