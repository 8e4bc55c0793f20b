objects:
  o0:
    shape: box
    translation: [0.0, 0.0, 0.0]
    rotation: [0.0, 0.0, 0.0]
    scale: 1.0
  o1:
    shape: box
    translation: [3.0, 0.0, 0.0]
    rotation: [0.0, 0.0, 0.0]
    scale: 1.0
  o2:
    shape: box
    translation: [6.0, 0.0, 0.0]
    rotation: [0.0, 0.0, 0.0]
    scale: 1.0
  o3:
    shape: box
    translation: [9.0, 0.0, 0.0]
    rotation: [0.0, 0.0, 0.0]
    scale: 1.0
views:
  orbit: 4
  width: 48
  height: 24
  fov: 45.0
  orthographic: false
  elevation: [20.0, -20.0]
render: {renderer: raster, shading: albedo, samples: 4, mip_bias: 0.0, bounces: 1,
  device: cpu}
parameters:
  o0.translation:
    init: [0.0, 0.9, 0.0]
    lr: 0.06928203230275509
  o1.translation:
    init: [3.0, 0.9, 0.0]
    lr: 0.06928203230275509
  o2.translation:
    init: [6.0, 0.9, 0.0]
    lr: 0.06928203230275509
  o3.translation:
    init: [9.0, 0.9, 0.0]
    lr: 0.06928203230275509
steps: 30
early_stop: true
coarse_to_fine: true
seed: 0
tensorboard: false
losses: {color: 1.0, mask: 1.0}
