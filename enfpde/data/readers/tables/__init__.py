"""Tables of points, as people, loggers and spreadsheets save them.

`reading` takes each table through these steps: `files` opens it as `Cells`, `stations` adds positions from a list,
`roles` says which column is which, and `values` makes numbers of the cells. `pooling` then makes one table of several.
"""
