"""Other libraries' arrays. Each module is imported with the first array of its library.

Its `handle(operand, request)` unwraps the operands, passes the request on, and wraps the results.
One whose arrays have labels also has `align_weight`, which takes the place of `along_axis`.
"""
