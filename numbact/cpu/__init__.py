"""The CPU target. It takes definitions and names none."""
