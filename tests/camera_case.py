"""A calibrated camera, and a small marker whose place in its image is known in closed form."""

import numpy as np
from scipy.spatial.transform import Rotation

from rendopt import load_scene

K = [[150, 0, 70.3], [0, 144, 47.8], [0, 0, 1]]
R = Rotation.from_euler("xyz", [10, -15, 25], degrees=True).as_matrix()
T = np.array([0.1, 0, 3])
CAMERA = {"K": K, "R": R, "t": T, "width": 128, "height": 96}
DISTORTION = [-0.25, 0.08, 0.004, -0.006]
MARKER_POSITION = np.array([1.0, 0.05, 0.1])
MARKER = {"dot": {"shape": "sphere", "scale": 0.06, "translation": MARKER_POSITION}}
WIDE = {"position": [0, 0, 2.5], "width": 48, "height": 24}
TALL = {"position": [2.5, 0.5, 0], "width": 20, "height": 40}


def centroid(mask):
    rows, columns = np.indices(mask.shape)
    return [float((mask.numpy() * axis).sum() / mask.sum()) for axis in (columns, rows)]


def opencv_projection(distortion, fisheye=False):
    x, y, z = R @ MARKER_POSITION + T
    x, y = x / z, y / z
    r2 = x * x + y * y
    if fisheye:
        angle = np.arctan(np.sqrt(r2))
        gain = angle * np.polyval([*distortion[::-1], 1], angle**2) / np.sqrt(r2)
        return (K @ np.array([gain * x, gain * y, 1]))[:2]
    k1, k2, p1, p2 = distortion
    gain = 1 + k1 * r2 + k2 * r2**2
    u = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
    v = y * gain + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
    return (K @ np.array([u, v, 1]))[:2]


def marker_scene(views):
    return load_scene({"objects": MARKER, "views": views}, "render.samples=16")
