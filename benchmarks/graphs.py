"""The solver on public graphs, beside plain cutting planes and bioimage-cpp's heuristic."""

import baseline
import numpy as np
from common import over, row

import consensus_dask as cd


def problems(path):
    arrays = dict(np.load(path))
    sizes = {key.removesuffix("/n"): int(value) for key, value in arrays.items() if key.endswith("/n")}
    return [
        (
            n,
            np.int64(arrays[f"{name}/edges"] if f"{name}/edges" in arrays else np.transpose(np.triu_indices(n, 1))),
            arrays[f"{name}/weights"],
        )
        for name, n in sizes.items()
    ]


def heuristic(problem):
    from bioimage_cpp import graph

    n, edges, weights = problem
    solver = graph.multicut.ChainedMulticutSolvers(
        [graph.multicut.GreedyAdditiveMulticut(), graph.multicut.KernighanLinMulticut()]
    )
    return solver.optimize(
        graph.multicut.MulticutObjective(graph.UndirectedGraph.from_edges(n, np.uint64(edges)), weights)
    )


def solver(data):
    row("set", "problems", "proven", "seconds", "cutting planes, seconds", "heuristic, seconds", "heuristic worse on")
    for name, limit in {"ultrapixel": None, "pixel": None, "small": None, "dense": 20, "large": 60}.items():
        graphs = problems(data / f"graphs/{name}.npz")
        for _ in range(1 if limit else 2):  # the first pass loads the compiled code
            ours, seconds = over(lambda p, limit=limit: cd.solve(p[1], p[2], n=p[0], time_limit=limit), graphs)
            theirs, their_seconds = over(heuristic, graphs)
        plain = "not run" if limit else over(lambda problem: baseline.solve(*problem), graphs)[1]
        values = [
            baseline.objective(edges, weights, labels)
            for (_, edges, weights), labels in zip(graphs, theirs, strict=True)
        ]
        worse = sum(value < one.objective * (1 - 1e-12) for value, one in zip(values, ours, strict=True))
        row(name, len(graphs), sum(one.optimal for one in ours), seconds, plain, their_seconds, worse)
