"""The definitions, a small family to a file."""
