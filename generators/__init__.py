"""One module per problem, found by its name. Each sets `PROBLEM` to its `AbstractProblem`.

Solvers are imported inside functions, so that only worker processes load them.
"""
