"""What users have in place of PTX and launch tables: CUDA source, Triton, NumPy and PyTorch."""
