"""Tables of points, as people, loggers and spreadsheets save them.

`files` opens a file of any format as `Cells`, `stations` adds positions from a list, `roles` says which column is
which, `table` makes readings of the rows, and `pooling` makes one table of several.
"""
