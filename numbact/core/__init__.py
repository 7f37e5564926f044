"""What a function is, and the checks that every call of one goes through."""
