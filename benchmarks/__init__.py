"""Our tools beside their peers, on the same data and cores. One module a benchmark."""
