# SciPy's k-d tree, on the CPU. Fast for a few columns only.
backend: kdtree
