"""Statistical estimators on NumPy arrays, with no I/O."""
