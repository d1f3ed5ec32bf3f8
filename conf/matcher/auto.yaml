# A k-d tree or the matrix product on a CPU; KeOps or the matrix product on a GPU. By width.
backend: auto
