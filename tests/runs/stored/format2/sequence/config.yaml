objects:
  a:
    shape: box
    translation: [0.0, 0.0, 0.0]
    rotation: [0.0, 0.0, 0.0]
    scale: [1.0, 0.6, 0.3]
views:
- camera:
    position: [0.0, 2.0, -5.0]
    look_at: [0.0, 0.0, 0.0]
    up: [0.0, 1.0, 0.0]
    fov: 45.0
    width: 32
    height: 32
  depth_scale: 1.0
  frame: 0
- camera:
    position: [1.0, 2.0, -5.0]
    look_at: [0.0, 0.0, 0.0]
    up: [0.0, 1.0, 0.0]
    fov: 45.0
    width: 32
    height: 32
  depth_scale: 1.0
  frame: 1
render: {renderer: raster, shading: albedo, samples: 4, mip_bias: 0.0, bounces: 1,
  device: cpu}
parameters:
  a.pose:
    init: [1.0, 0.0, 0.0, 0.2, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0]
    lr: 0.04
steps: 24
early_stop: true
coarse_to_fine: true
seed: 0
tensorboard: false
align: true
