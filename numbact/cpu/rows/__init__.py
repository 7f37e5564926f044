"""Row programs on the CPU.

Rows are taken in groups, and a group in one or more tiles. A tile is made of contiguous lines,
which run along the rows or across them. An array that is laid out so is used where it lies, and any
other is copied through scratch, a tile at a time.
"""

from numbact.cpu.rows.jobs import row_job

__all__ = ["row_job"]
