"""Estimates rigid poses from photos, by robust Gauss-Newton steps on many hypotheses at once.

`solver` is the entry point, `bodies` are the objects or cameras that it moves, and `options` holds
its settings. `search` refines and prunes the hypotheses of one body, coarse to fine, from a first
`placement` and within its `freedom`. At each step `objective` renders them (`object_model`),
compares them with each `photo` (`silhouette`, `depth`, `colors`, `edges`, `keypoints`) and sums the
residuals into `normal_equations`. `verdict` judges the pose that is left.

These conventions hold throughout the package:

- An object is centred on its bounding box, and 3D lengths are in *radii* of its bounding sphere.
  No constant therefore depends on the scene's units. In a camera's frame they are the radii of each
  hypothesis, which may have a size of its own.
- The *camera frame* is OpenCV's: x right, y down and z forward. A *pixel* is one of the photo, with
  its centre at whole coordinates. A *sample* is a pixel of a hypothesis's own small render.
- In shapes, B counts hypotheses, M points on the visible surface, and N points on the outline.
- A pose is updated by six numbers: a rotation vector about the object's centre, in radians, and
  then a translation, in radii. Where the scale is fitted, a seventh is the *growth*: the logarithm
  of a factor on the size.

The tuned constants are empirical. `python -m benchmarks.pose` shows the effect of changing one.
"""
