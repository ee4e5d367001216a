"""Estimators for a life table with noisy counts."""
