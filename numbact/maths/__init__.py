"""Branch-free scalar building blocks, written once for float32, float64 and every target."""
