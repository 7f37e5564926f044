"""A CUDA driver for machines without one. It executes the real PTX on the CPU."""
