"""Wording that messages, reprs and reports share."""

from collections.abc import Mapping

# How a score's column is headed, where that differs from its name.
HEADINGS = {
    **{"pri": "PRI", "voi": "VoI", "gce": "GCE", "bde": "BDE", "dice": "Dice", "iou": "IoU", "object_f1": "object F1"},
    **{"reliability_low": "low", "reliability_high": "high", "dice_low": "low", "dice_high": "high"},
    **{"object_f1_low": "low", "object_f1_high": "high"},
    **{"object_precision": "precision", "object_recall": "recall", "panoptic_quality": "PQ"},
    **{"pac": "PAC", "cdf_area": "CDF area"},
    **{"hd95": "HD95", "mean_surface_distance": "MSD", "confused_with": "taken for", "confused_share": "share"},
}


def count(number: int, noun: str) -> str:
    """Return a number with its noun in the singular or plural, such as "1 image" or "1,200 images"."""
    plural_ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural_ending}"


def listed(names: list[str], max_names: int = 12) -> str:
    """Return the first `max_names` names joined by commas, with "..." if there are more, or "none" for no names."""
    text = ", ".join(names[:max_names])
    if len(names) > max_names:
        text += ", ..."
    return text or "none"


def counted(numbers: Mapping[str, int]) -> str:
    """Return how many things there are of each sort, which is named in the plural: "lines (2), video tracks (1)"."""
    return ", ".join(f"{what} ({number:,})" for what, number in sorted(numbers.items()))
