"""From the labels that a source gives to a set's classes."""

import re
from collections.abc import Sequence
from typing import Any


def plain_label(label: Any) -> int | str | None:
    if hasattr(label, "reshape") and len(label.reshape(-1)) == 1:
        label = label.item()
    if isinstance(label, int | float) and float(label).is_integer():
        return int(label)
    label = label.decode(errors="replace") if isinstance(label, bytes) else label
    return label if isinstance(label, str) else None


def find_classes(labels: list[tuple[str, Any]], names: Sequence[str]) -> dict[str, Any]:
    """Number the classes from 0 in sorted order. There are none unless every image has a label."""
    lacking = [name for name, label in labels if label is None]
    if lacking:
        return {
            "classes": [],
            "labels": None,
            "unlabelled": lacking[:1] if len(lacking) < len(labels) else [],
        }
    found = sorted(
        {label for _, label in labels}, key=lambda label: (isinstance(label, str), label)
    )
    numbers = {label: number for number, label in enumerate(found)}
    named = all(label in range(len(names)) for label in found)
    classes = [names[label] if named else str(label) for label in found]
    return {"classes": classes, "labels": [numbers[label] for _, label in labels], "unlabelled": []}


def class_numbers(classes: Sequence[str]) -> list[int] | None:
    """Return the classes as numbers, if they all are different whole numbers."""
    numbers = [int(name) for name in classes if re.fullmatch(r"-?[0-9]{1,18}", name)]
    return numbers if len(set(numbers)) == len(classes) else None
