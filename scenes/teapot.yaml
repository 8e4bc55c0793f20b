# A teapot that starts out of place, and slides onto its target.
objects:
  teapot:
    mesh: teapot/teapot.obj
views: {orbit: 1, width: 512, height: 512}
parameters:
  teapot.translation: {init: [10, -10, 10]}
