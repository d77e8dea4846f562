"""Matching and merging drawn objects: boxes, outlines and points, which overlap and have classes.

Everything works on tables of many images at once, so that a corpus of small images costs no more than one large one.
Start with fuse.py. This layer knows nothing of files.
"""
