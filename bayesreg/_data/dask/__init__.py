"""Models whose rows stay on a Dask cluster. Only sums over the rows come back."""
