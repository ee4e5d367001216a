"""Query analyses: from a query's names and filters to the estimators, and back to an answer."""
