# The same inversion from a file: a generator paints the teapot, and its code is fitted.
extends: ../scenes/teapot.yaml
views: {orbit: 3, width: 128, height: 128}
models:
  painter:
    load: latent_inversion.py:painter # This runs that file.
    code: [[0.7, 0.3, 0.1, 0.6, -0.5, -0.2, -1.5, 0.4]]
    drives: teapot.texture
parameters:
  teapot.translation: null
  painter.code: {init: 0, lr: 0.1}
