# KeOps, at any width. It needs a C++ compiler, and on a GPU the CUDA toolkit.
backend: keops
