"""The names of the built-in losses. Configs are checked against them, without torch."""

LOSS_TARGETS = {
    **dict.fromkeys(("color", "color_l1", "color_robust", "color_relative", "ssim"), "color"),
    **dict.fromkeys(("normal", "normal_l1"), "normal"),
    **{kind: kind for kind in ("mask", "depth", "keypoints")},
    **dict.fromkeys(("smoothness", "distance"), ""),
}
"""The kind of target that each loss needs. A prior needs none."""
