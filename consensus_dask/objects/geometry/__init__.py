"""Shapes as tables, and their areas, overlaps and pixels."""
