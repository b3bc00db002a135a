"""A stray cell far from the table, in each kind of workbook, and what else the scan of a workbook finds."""

import struct
import zipfile

import openpyxl
import pytest

from keenfit.errors import InputError
from keenfit.files.formats import extents, sheets
from keenfit.files.reading import read

TABLE = {(row, column): row + 1.5 * column for row in range(4) for column in range(2)}


def write_xlsx(path, cells, hidden=()):
    book = openpyxl.Workbook()
    book.active.title = "data"
    for (row, column), value in cells.items():
        book.active.cell(row + 1, column + 1, value)
    for row in hidden:
        book.active.row_dimensions[row + 1].hidden = True
    book.save(path)


def write_ods(path, cells, hidden=(), how='<table:table-row table:visibility="filter">{}</table:table-row>'):
    def empty(kind, count):
        return f'<table:table-{kind} table:number-{kind.replace("cell", "column")}s-repeated="{count}">' * (count > 0)

    body, last_row = "", -1
    for row in sorted({row for row, _ in cells}):
        if gap := empty("row", row - last_row - 1):
            body += f"{gap}<table:table-cell/></table:table-row>"
        above, body, last_row, last_column = body, "", row, -1
        for column in sorted(column for each, column in cells if each == row):
            body += empty("cell", column - last_column - 1).replace(">", "/>")
            body += f'<table:table-cell office:value-type="float" office:value="{cells[row, column]}"/>'
            last_column = column
        body = above + (how if row in hidden else "<table:table-row>{}</table:table-row>").format(body)
    # As LibreOffice pads a sheet whose cells have a style.
    body += f"{empty('row', 1_000_000)}{empty('cell', 1024).replace('>', '/>')}</table:table-row>"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            '<office:document-content xmlns:office="o" xmlns:table="t"><office:body><office:spreadsheet>'
            f'<table:table table:name="data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )


def write_ods_groups(path, cells, hidden):
    how = '<table:table-row-group table:display="false"><table:table-row>{}</table:table-row></table:table-row-group>'
    write_ods(path, cells, hidden, how)


def write_xlsb(path, cells, hidden):
    def record(kind, data=b""):
        return bytes([kind] if kind < 128 else [kind % 128 + 128, kind // 128]) + bytes([len(data)]) + data

    def wide(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    rows = b""
    for row in sorted({row for row, _ in cells}):
        rows += record(0, struct.pack("<2IH3BI", row, 0, 300, 0, 0x10 * (row in hidden), 0, 0))
        rows += b"".join(record(5, struct.pack("<2Id", at[1], 0, cells[at])) for at in sorted(cells) if at[0] == row)
    with zipfile.ZipFile(path, "w") as archive:
        link = '<Relationships><Relationship Id="{}" Type="{}" Target="{}"/></Relationships>'
        office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/"
        archive.writestr("_rels/.rels", link.format("r", office + "officeDocument", "xl/workbook.bin"))
        archive.writestr("xl/_rels/workbook.bin.rels", link.format("r1", office + "worksheet", "worksheets/sheet1.bin"))
        sheet = record(156, bytes(8) + wide("r1") + wide("data"))
        archive.writestr("xl/workbook.bin", record(131) + record(143) + sheet + record(144) + record(132))
        extent = record(148, struct.pack("<4I", 0, max(cells)[0], 0, 1))
        archive.writestr("xl/worksheets/sheet1.bin", record(129) + extent + record(145) + rows + record(146))


def write_xls(path, cells, hidden=(), small=False):
    def record(kind, data=b""):
        return struct.pack("<2H", kind, len(data)) + data

    def globals_(offset):
        sheet = record(0x85, struct.pack("<I2B2B", offset, 0, 0, 4, 0) + b"data")
        return record(0x809, struct.pack("<2H12x", 0x600, 5)) + sheet + record(0xA)

    def entry(name, kind, child, start, size):
        name = (name + "\0").encode("utf-16-le")
        return struct.pack("<64sHBB3i36xiQ", name, len(name), kind, 1, -1, -1, child, start, size)

    numbers = b"".join(record(0x203, struct.pack("<3Hd", *cell, 0, value)) for cell, value in sorted(cells.items()))
    numbers = b"".join(record(0x208, struct.pack("<8H", row, 0, 2, 255, 0, 0, 0x120, 0)) for row in hidden) + numbers
    stream = globals_(len(globals_(0))) + record(0x809, struct.pack("<2H12x", 0x600, 16)) + numbers + record(0xA)
    header = struct.pack(
        "<8s16x5H6x9i109i", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", 0x3E, 3, 0xFFFE, 9, 6,
        0, 1, 1, 0, 4096, 10, 1, -2, 0, 0, *[-1] * 108,
    )  # fmt: skip
    table = struct.pack("<128i", -3, -2, *range(3, 10), -2, -2, *[-1] * 117)
    # A stream under 4096 bytes lies in sectors of 64 bytes inside the root's stream.
    small_table = struct.pack("<128i", *range(1, 32), -2, *[-1] * 96)
    directory = entry("Root Entry", 5, 1, 2, 4096) + entry("Workbook", 2, -1, *((0, 2048) if small else (2, 4096)))
    path.write_bytes(header + table + directory.ljust(512, b"\0") + stream.ljust(4096, b"\0") + small_table)


def write_small_xls(path, cells):
    write_xls(path, cells, small=True)


@pytest.mark.parametrize(
    ("write", "cell", "name"),
    [
        (write_xlsx, (699_999, 25), "Z700000"),
        (write_xlsx, (1_048_575, 16_383), "XFD1048576"),
        (write_ods, (699_999, 25), "Z700000"),
        (write_ods, (1_048_575, 16_383), "XFD1048576"),
        (write_xls, (65_535, 255), "IV65536"),
        (write_small_xls, (65_535, 255), "IV65536"),
    ],
)
def test_a_far_cell_is_refused_before_the_sheet_is_loaded(tmp_path, monkeypatch, write, cell, name):
    write(path := tmp_path / "book", TABLE | {cell: 1})
    monkeypatch.setattr(sheets, "_loaded" if write is not write_xlsx else "_Sheet", pytest.fail)
    with pytest.raises(InputError, match=rf"'data'.* 9 filled cells but reaches {name}\..*limit.*Delete"):
        read(path)


@pytest.mark.parametrize("write", [write_xlsx, write_ods, write_xls, write_small_xls])
@pytest.mark.parametrize("stray", [{}, {(1, 255): 7}, {(5000, 3): 7}])
def test_a_nearer_cell_leaves_the_table_as_it_is(tmp_path, write, stray):
    write(path := tmp_path / "book", TABLE | stray)
    table = read(path)
    assert table[2][:4].tolist() == [1.5, 2.5, 3.5, 4.5]
    assert len(table) < 60


def test_a_far_cell_on_another_sheet_or_without_a_value_is_harmless(tmp_path):
    write_xlsx(path := tmp_path / "book.xlsx", TABLE)
    book = openpyxl.load_workbook(path)
    book["data"]["Z700000"].number_format = "0.0"
    book.create_sheet("notes")["A1"] = book["notes"]["XFD1048576"] = "hello"
    book.save(path)
    assert read(path, sheet="data").rows == 4


def test_a_far_cell_in_a_binary_workbook(tmp_path):
    records = [
        b"\x00\x04" + struct.pack("<I", row) + b"\x05\x10" + struct.pack("<2Id", column, 0, 1.5)
        for row, column in [*TABLE, (699_999, 25)]
    ]
    with zipfile.ZipFile(path := tmp_path / "book.xlsb", "w") as archive:
        archive.writestr("xl/workbook.bin", b"")
        archive.writestr("xl/worksheets/sheet1.bin", b"\x81\x01\x00" + b"".join(records))
    with pytest.raises(InputError, match="9 filled cells but reaches Z700000"):
        read(path)


def test_the_limit_on_filled_cells(tmp_path, monkeypatch):
    write_ods(path := tmp_path / "book", TABLE)
    monkeypatch.setattr(extents, "MAX_CELLS", 5)
    with pytest.raises(InputError, match="spans over 5 cells"):
        read(path)


@pytest.mark.parametrize("write", [write_xlsx, write_ods, write_xls])
def test_a_workbook_cut_short(tmp_path, write):
    write(path := tmp_path / "book", TABLE)
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(InputError, match="cannot be read as a spreadsheet"):
        read(path)


def test_a_zeroed_block_in_an_xls_file(tmp_path):
    write_xls(path := tmp_path / "book", {(row, 0): row for row in range(99)})
    contents = path.read_bytes()
    path.write_bytes(contents[:2048] + bytes(512) + contents[2560:])
    with pytest.raises(InputError, match=r"damaged.*zeros"):
        read(path)


@pytest.mark.parametrize("write", [write_xlsx, write_ods, write_ods_groups, write_xls, write_xlsb])
@pytest.mark.parametrize("hidden", [[0], [5, 6, 7, 8], [1, 3, 14], [13, 14]])
def test_hidden_rows_are_left_out_and_leave_no_gap(tmp_path, write, hidden):
    values = [(7 * row) % 11 + 0.5 for row in range(15)]
    cells = {(row, column): values[row] + column for row in range(15) for column in range(2)}
    write(path := tmp_path / "book", cells, hidden)
    table = read(path)
    visible = [row for row in range(15) if row not in hidden]
    assert table[1].tolist() == [values[row] for row in visible]
    assert [table.line(row) - 1 for row in range(table.rows)] == visible
    [note] = table.notes
    assert note.startswith(f"{len(hidden)} hidden row")


def test_a_hidden_header_still_names_the_columns(tmp_path):
    cells = {(0, 0): "t", (0, 1): "v", (5, 0): "oops", (5, 1): "bad"} | {(r + 1, c): v for (r, c), v in TABLE.items()}
    write_xlsx(path := tmp_path / "book", cells, [0, 5])
    assert read(path)["t"].tolist() == [0, 1, 2, 3]
    write_xlsx(path, cells, range(6))
    with pytest.raises(InputError, match="except hidden"):
        read(path)


def test_stacked_tables_in_a_sheet(tmp_path):
    write_xlsx(path := tmp_path / "book", TABLE | {(row + 5, column): value for (row, column), value in TABLE.items()})
    with pytest.raises(InputError, match="several tables: another begins on row 6"):
        read(path)


def test_formulas_that_were_never_calculated_are_not_zeros(tmp_path):
    write_xlsx(tmp_path / "empty", TABLE | {(row, 2): f"=2*B{row + 1}" for row in range(4)})
    with zipfile.ZipFile(tmp_path / "empty") as old, zipfile.ZipFile(tmp_path / "zeros", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v />", b"<v>0</v>").replace(b"<v></v>", b"<v>0</v>"))
    table = read(tmp_path / "zeros")
    assert table[2].tolist() == [1.5, 2.5, 3.5, 4.5]
    with pytest.raises(InputError, match=r"row 1, column 3.*UNCALCULATED"):
        table[3]


def test_a_loop_among_the_sectors_of_an_xls_file(tmp_path):
    write_xls(path := tmp_path / "book", TABLE)
    contents = bytearray(path.read_bytes())
    struct.pack_into("<i", contents, 512 + 4 * 9, 2)  # the stream's last sector leads back to its first
    struct.pack_into("<Q", contents, 1024 + 128 + 120, 1 << 30)  # and its length is a gigabyte
    path.write_bytes(contents)
    with pytest.raises(InputError, match="sectors form a loop"):
        read(path)
