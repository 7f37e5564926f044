"""The benchmarks' results: their cells, their files, and the tables made from them."""
