"""The estimators of a record study, which work on risk sets."""
