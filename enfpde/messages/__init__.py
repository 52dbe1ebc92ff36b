"""What enfpde tells its user: errors, notices, progress, and the names of options in them."""
