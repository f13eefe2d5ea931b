"""Read files and data frames into a `Table`."""
