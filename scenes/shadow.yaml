# A block that the camera cannot see is placed by its shadows alone. Needs `rendopt setup redner`.
objects:
  floor: {shape: plane, scale: 6, color: [0.7, 0.65, 0.55]}
  block: {shape: box, scale: [0.45, 0.12, 0.3], rotation: [0, 25, 0], translation: [0, 3, 0]}
lights:
  # Two lights cast two shadows, and the gap between those gives the block's height.
  warm: {type: area, position: [-1.6, 7, 0.3], direction: [1.6, -7, 0], size: 0.4, intensity: [700, 500, 300]}
  cool: {type: area, position: [1.6, 7, -0.3], direction: [-1.6, -7, 0], size: 0.4, intensity: [300, 450, 700]}
views:
  - camera: {position: [0, 2.6, 3.2], look_at: [0, 0, 0.2], fov: 70, width: 128, height: 80}
render: {renderer: redner, shading: pathtraced, samples: 16}
parameters:
  block.translation: {init: [0.3, 3.3, -0.25], lr: 0.05}
steps: 80
coarse_to_fine: false
