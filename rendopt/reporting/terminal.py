"""Summarises a fit's result in a few lines of text."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

SCORE_FORMATS = {
    "status": "{}",
    "score": "score {:.2f}",
    "iou": "mask IoU {:.3f}",
    "psnr": "PSNR {:.1f} dB",
    "depth": "depth {:.3g} off",
    "surface_distance": "{[rms]:.3g} RMS from the target's surface",
}
RESIDUAL_FORMATS = {
    "outline": "outline {:.2f} px off",
    "edges": "edges {:.2f} px off",
    "depth": "depth {:.3g} off",
    "color": "colour {:.0%} off",
}


def format_result(record: Mapping[str, Any], parameters: Mapping[str, Tensor]) -> str:
    """Describe the contents of result.json, `record`, and the fitted values by dotted name."""
    status = record["status"].capitalize()
    lines = [f"{status} after {record['steps']} steps in {record['seconds']:.1f} s"]
    if None not in record["loss"].values():
        lines[0] += ": loss {first:.3g} -> {final:.3g}".format(**record["loss"])
    if frames := record.get("frames"):
        lines.append(f"{len(frames)} frames; this is the last")
    lines += [_value(name, parameters[name]) for name in parameters if not name.endswith(".faces")]
    for name, entry in record["objects"].items():
        if scores := _scores(entry):
            lines.append(f"{name}: {scores}")
        if count := len(entry.get("alternatives", ())):
            fit = f"{count} other distinct poses fit" if count > 1 else "another distinct pose fits"
            lines.append(f"{name}: {fit} equally well; see `alternatives` in result.json")
    for entry in record.get("held_out", ()):
        lines.append(f"held-out view {entry['view']}: {_scores(entry)}")
    return "\n  ".join(lines)


def _value(name: str, value: Tensor) -> str:
    if name.endswith(".vertices"):
        return f"{name.removesuffix('.vertices')}: remeshed to {len(value):,} vertices"
    if value.numel() <= 4:
        return f"{name} = {', '.join(f'{x:.5g}' for x in value.flatten().tolist())}"
    if value.shape == (4, 4):
        rows = ("".join(f"{x:12.6g}" for x in row) for row in value.tolist())
        return "\n  ".join([f"{name} =", *rows])
    return f"{name}: {' x '.join(map(str, value.shape))} values, in parameters.npz"


def _scores(entry: Mapping[str, Any]) -> str:
    """List the scores and residuals of one object, or of one held-out view, in result.json."""
    residuals = entry.get("residuals", {})
    phrases = [
        text.format(entry[key]) for key, text in SCORE_FORMATS.items() if entry.get(key) is not None
    ]
    phrases += [text.format(residuals[k]) for k, text in RESIDUAL_FORMATS.items() if k in residuals]
    return ", ".join(phrases)
