"""What to check: tensors, launches, case files, and inference from PTX."""
