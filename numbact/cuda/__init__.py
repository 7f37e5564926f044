"""The CUDA target. Nothing here is imported until a device array is passed."""
