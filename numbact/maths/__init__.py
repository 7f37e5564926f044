"""exp, expm1, log and log1p for your own scalar code, as arithmetic that can be vectorised.

In compiled code each takes one number, keeps float32 in float32, and is within 2 ULP over its whole
range. From Python they are NumPy's, without its warnings. The modules here are private.

>>> print(maths.log1p(maths.expm1(0.5)))
0.5
"""

from numbact.maths.whole_range import exp, expm1, log, log1p

__all__ = ["exp", "expm1", "log", "log1p"]
