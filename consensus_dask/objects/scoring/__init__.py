"""Scores of experts, pairs and classes on objects."""
