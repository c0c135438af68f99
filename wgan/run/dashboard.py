"""The layout of TensorBoard's Custom Scalars tab."""

from collections.abc import Sequence

SAMPLES_TAG = "evaluation/samples"
QUALITY = "Quality: the line is the model, and its shade reaches to the score of real images"
COSTS = "Costs: these do not measure quality"

Charts = dict[str, tuple[str, list[str]]]  # by title: the kind of chart, and its tags


def layout(metrics: Sequence[str], shaded: bool) -> dict[str, Charts]:
    """Return the charts by heading.

    TensorBoard gives all lines of a run one colour, so the score of real images is the edge of a
    shaded margin. A sweep's trials are not `shaded`, since they would hide each other. A margin
    chart is also never smoothed, which would delay a curve of nine points by much of the run.
    """
    costs: Charts = {f"{role} cost": ("Multiline", [f"^cost/{role}$"]) for role in "DG"}
    if not metrics:
        return {COSTS: costs}
    quality: Charts = {}
    for name in metrics:
        lower = any(word in name for word in ("distance", "wasserstein", "copy_share"))
        title, tag = f"{name}: {'lower' if lower else 'higher'} is better", f"quality/{name}"
        quality[title] = "Margin", [tag, f"{tag}_real" if shaded else tag, tag]
    quality["samples: their count shifts all scores"] = "Margin", [SAMPLES_TAG] * 3
    # TensorBoard draws margin charts from the last to the first.
    return {QUALITY if shaded else "Quality": dict(reversed(quality.items())), COSTS: costs}
