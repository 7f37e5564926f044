"""The sampled searches behind `bench/accuracy.py`."""
