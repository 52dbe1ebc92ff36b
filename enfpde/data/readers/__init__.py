"""From a user's files to series: `formats` open them, `tables` parse text, and `intake` interprets what they find."""
