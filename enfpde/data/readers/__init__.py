"""From a user's files to series: `formats` open them, `tables` parse text, and `intake` interprets what they find.

Each step writes what it does with a variable, a row or a value into one `Account`.
"""
