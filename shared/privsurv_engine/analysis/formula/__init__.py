"""Compile a model formula in R's notation to a design matrix, without evaluating it as code.

`syntax` parses the text, `terms` expands the tree into terms, `variables` compiles names and
functions, `scope` finds the complete rows, and `design` encodes the terms as columns. `groups`
evaluates the term in a query's `by`.
"""
