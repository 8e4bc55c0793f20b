objects:
  box:
    shape: box
    color: [0.8, 0.3, 0.1]
    translation: [0.0, 0.0, 0.0]
    rotation: [0.0, 0.0, 0.0]
    scale: 1.0
views:
  orbit: 1
  width: 24
  height: 6
  fov: 45.0
  orthographic: false
  elevation: [20.0, -20.0]
render: {renderer: raster, shading: albedo, samples: 4, mip_bias: 0.0, bounces: 1,
  device: cpu}
parameters:
  box.translation:
    init: [0.3, -0.2, 0.0]
    lr: 0.06928203230275509
steps: 6
early_stop: true
coarse_to_fine: true
seed: 0
tensorboard: false
losses: {color: 1.0, mask: 1.0}
