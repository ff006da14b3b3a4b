"""Reading files of each supported format as batches of cells."""
