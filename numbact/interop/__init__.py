"""Other libraries' arrays. Each module is imported with the first array of its library.

Its `handle(operand, call)` unwraps the operands, passes the call on, and wraps the results. One
whose arrays have labels also has `align_weight`. `dispatch.hooks.Hook` gives the types of both.
"""
