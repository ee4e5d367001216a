"""Privacy accounting: what a hospital has released, and what it may release next.

`ledger` stores each `release`. `links` identifies the patients of a file who were released before,
`budget` bounds their α, and `decision` applies the rules: all three are pure functions of the
releases and the file. `round_decision` applies the rules to a pooled study's round, and `exposure`
assesses the clear fields.
"""
