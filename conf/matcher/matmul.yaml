# Screens all pairs by a matrix product, then measures the survivors.
backend: matmul
