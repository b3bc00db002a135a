"""Finding the table in rows of cells, and parsing its columns."""
