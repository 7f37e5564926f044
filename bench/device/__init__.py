"""The two steps of `bench/gpu.py`, each with `add_arguments`, `command` and `report`.

`command` gives Python's arguments for a process that fills a CSV file, and may be killed at any
time. `report` gives the outcome of each item, and a text, from that file's rows.
"""
