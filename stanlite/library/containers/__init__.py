"""Construction, reshaping, sorting and reduction of containers, and Stan's operators."""
