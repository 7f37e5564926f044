"""Other libraries' arrays. A library's module is imported with its first array.

Its `handle(operand, call)` unwraps the operands, passes the call on, and wraps the results. One
whose arrays have labels also has `align_weight`. `dispatch.hooks.Hook` gives the types of both.
"""
