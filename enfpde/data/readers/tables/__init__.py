"""Long-form tables of points, as people and spreadsheets save them.

`text` makes columns of a file, `roles` says which is which, `table` makes readings of them, and `pooling` makes one
table of several.
"""
