"""One TOML recipe per experiment."""
