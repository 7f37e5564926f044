"""The searches behind `bench/accuracy.py`."""
