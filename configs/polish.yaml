# After remeshing, a polishing stage sharpens the creases that normal maps leave rounded.
extends: ../scenes/shape.yaml
stages:
  - {steps: 240}
  - {polish: true, steps: 120}
