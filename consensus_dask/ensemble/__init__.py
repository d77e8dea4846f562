"""Ensemble clustering: many members' labels of the same items, from a table of labels to one consensus."""
