"""Aggregate aligned rows and encode their labels as a `ContingencyTable`."""
