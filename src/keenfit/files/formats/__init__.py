"""This package has a reader for each kind of file. `files.reading` chooses among them by a file's contents.

=====================  ================================================================================================
Kind of file           Modules
=====================  ================================================================================================
any text               `text` chooses; `decoding`, `damage` and `foreign` prepare it or refuse it
delimited or aligned   `survey` runs the stages of `files.layout`; `bulk` and `clean_text` are the quick ways for large
                       files; `stacked` chooses among several tables; `spice` respells LTspice's export
instruments' text      `spectra`, `emsa`, `jcamp`, `astronomy`
spreadsheets           `sheets`, after `workbook_scans` and `extents` have shown that loading is safe
columns with a type    `arrays` (npy), `parquet`, `parquet_folders`, `parquet_sets`, `fits`, `root`
named arrays           `npz`, `netcdf` and `hdf5` list them; `conventions` and `nexus` apply their attributes;
                       `named_arrays` gathers them into tables
=====================  ================================================================================================
"""
