"""Row functions on the CPU.

Data passes through tiles of scratch in the compute type, so that the arithmetic is compiled once
for every dtype, stride and mask. Data that is dense and of that type is used where it lies.
A tile has lines, and lies either along the rows (a line is a row, or a piece of one) or across them
(a line is one entry of many rows).
"""

from numbact.cpu.rows.jobs import row_job

__all__ = ["row_job"]
