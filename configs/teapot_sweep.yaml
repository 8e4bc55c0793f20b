# How do the start and the step size change the teapot's fit? Run it with `rendopt sweep`.
extends: ../scenes/teapot.yaml
views: {width: 192, height: 192}
sweep:
  grid:
    parameters.teapot.translation.lr: [0.5, 2, 10]
    parameters.teapot.translation.init: [[10, -10, 10], [-40, 20, 0]]
