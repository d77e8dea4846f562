"""The algorithms that the built-in members come from: centroids, a neighbour graph, mixtures and density."""
