"""What every layer shares: array types, compilation, connected components and count tables."""
