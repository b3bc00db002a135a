"""This package reads data files into tables, and writes and reads saved results.

`reading.read` opens a file and hands it to one of the readers in `formats`. Those of text and spreadsheets find their
table with `layout`. Each reader describes its columns as `fields`, and returns a `table.Table` of them.
"""
