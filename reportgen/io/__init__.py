"""Read files, directories and data frames into a `Table`."""
