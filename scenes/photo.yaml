# A mesh, a photo and its camera go in, and the pose comes out. The teapot is partly hidden.
objects:
  teapot: {mesh: teapot/teapot.obj}
views:
  - camera: {K: [[700, 0, 319.5], [0, 700, 239.5], [0, 0, 1]]}
    image: photo/photo.jpg
    mask: photo/mask.png
parameters:
  teapot.pose: {init: search}
