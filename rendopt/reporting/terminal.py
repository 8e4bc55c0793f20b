"""A result in a few lines of text."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

RESIDUALS = {
    "outline": "outline {:.2f} px off",
    "edges": "edges {:.2f} px off",
    "depth": "depth {:.3g} off",
    "color": "colour {:.0%} off",
}


def summary(record: Mapping[str, Any], parameters: Mapping[str, Tensor]) -> str:
    """`record` is what result.json holds."""
    status, loss = record["status"].capitalize(), record["loss"]
    lines = [f"{status} after {record['steps']} steps in {record['seconds']:.1f} s"]
    if None not in loss.values():
        lines[0] += f": loss {loss['first']:.3g} -> {loss['final']:.3g}"
    if frames := record.get("frames"):
        lines.append(f"  {len(frames)} frames; this is the last")
    for name, value in parameters.items():
        if name.endswith(".faces"):
            continue
        if name.endswith(".vertices"):
            lines.append(f"  {name.removesuffix('.vertices')}: remeshed to {len(value):,} vertices")
        elif value.numel() <= 4:
            lines.append(f"  {name} = {', '.join(f'{x:.5g}' for x in value.flatten().tolist())}")
        elif value.shape == (4, 4):
            lines.append(f"  {name} =")
            lines += ["  " + "".join(f"{x:12.6g}" for x in row) for row in value.tolist()]
        else:
            lines.append(f"  {name}: {' x '.join(map(str, value.shape))} values, in parameters.npz")
    for name, own in record["objects"].items():
        if facts := list(_facts(own)):
            lines.append(f"  {name}: {', '.join(facts)}")
        if count := len(own.get("alternatives", ())):
            others = (
                "another distinct pose fits" if count == 1 else f"{count} other distinct poses fit"
            )
            lines.append(f"  {name}: {others} equally well; see `alternatives` in result.json")
    for own in record.get("held_out", ()):
        lines.append(f"  held-out view {own['view']}: {', '.join(_facts(own))}")
    return "\n".join(lines)


def _facts(own: Mapping[str, Any]) -> Iterator[str]:
    if "iou" in own:
        yield f"mask IoU {own['iou']:.3f}"
    if "psnr" in own:
        yield f"PSNR {own['psnr']:.1f} dB"
    if "depth" in own:
        yield RESIDUALS["depth"].format(own["depth"])
    if "surface_distance" in own:
        yield f"{own['surface_distance']['rms']:.3g} RMS from the target's surface"
    residuals = own.get("residuals", {})
    yield from (
        words.format(residuals[cue]) for cue, words in RESIDUALS.items() if cue in residuals
    )
