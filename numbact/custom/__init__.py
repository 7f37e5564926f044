"""Users' own activations."""

from numbact.custom.pairs import CustomFunction, activation

__all__ = ["CustomFunction", "activation"]
