"""The exhaustive search for the largest errors, and the record of what it finds."""
