"""One module per command. A stage checks its input before it writes, and continues what it finds half done."""
