"""Wording that messages, reprs and pages share."""

HEADINGS = {"pri": "PRI", "voi": "VoI", "gce": "GCE", "bde": "BDE", "dice": "Dice", "object_f1": "object F1"}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "") or "none"
