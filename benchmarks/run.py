"""Reproduce the figures in docs/explanation/benchmarks.md: python benchmarks/run.py DATA [NAME ...]"""

import argparse
from pathlib import Path

from ablation import ablation
from busy import busy
from crowd import crowd, scores
from graphs import solver
from huge import huge
from masks import bsds, classes, corpus, objects
from scale import scale, workers
from shapes import boxes, matching, outlines, slide
from sweep import commands, functions
from tables import features, labelled, large, pools, speed, table1
from typical import typical

MASKS, TABLES = (
    (bsds, objects, crowd, classes, scores, solver, corpus, huge, scale, workers),
    (table1, pools, labelled, features, ablation, speed, large),
)
BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (*MASKS, matching, outlines, slide, boxes, *TABLES, functions, commands, busy, typical)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder, laid out as docs/explanation/benchmarks.md says")
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(BENCHMARKS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)}")
    for name in arguments.names or BENCHMARKS:
        print(f"\n{name}")
        BENCHMARKS[name](arguments.data)
