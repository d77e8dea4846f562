"""What the values in a corpus's masks stand for: named classes, a file for each class, and palettes."""
