"""Execute a `Plan`: select, join and explode rows, and sample examples."""
