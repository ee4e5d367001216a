"""The estimators of a table study, which work on noisy life tables."""
