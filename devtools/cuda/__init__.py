"""Running and reading device code, with or without a GPU."""
