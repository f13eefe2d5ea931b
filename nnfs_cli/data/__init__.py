"""Read files and data frames into a `Table`, and parse its cells."""
