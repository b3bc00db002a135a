"""This package finds the table in a text or a sheet that follows no specification.

A file passes these stages in order. A sheet has its rows already, and begins at the third.

=====  ======================================  ==========================  ==========================================
Stage  Modules                                 Input                       Output
=====  ======================================  ==========================  ==========================================
1      `separators`                            text                        the separator
2      `splitting`                             text and its separator      a `Row` for each line that holds anything
3      `rows`, `start`, `headings`             the first rows (the head)   a `Layout`: shape, headings and first line
4      `sideways`, `packed`, `several`         the head and its layout     an error if a row is not one point
5      `body`                                  all rows from that line on  the data rows
6      `columns`, `numerals`, `dates`          the cells of one column     its numbers, on first use
7      `gaps`, `time_axes`                     the columns and their gaps  a `Table` with its notes
=====  ======================================  ==========================  ==========================================

`assembly` runs stages 3 to 7, and `cells` has the patterns that all of them share. Where a text holds several tables,
`sections` cuts it up, and the chosen part passes the stages by itself.

One principle decides doubtful cases: a row that is left out is named in a note, and what can be read in two ways is
refused. A *value* here is a cell that holds a number, a date or a time.
"""
