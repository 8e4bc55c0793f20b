# The same teapot with a translation of its own for every vertex, seen from all round.
extends: ../scenes/teapot.yaml
views: {orbit: 8}
parameters:
  teapot.translation: null # Drops the inherited parameter.
  teapot.vertex_translation: {init: 10.0}
