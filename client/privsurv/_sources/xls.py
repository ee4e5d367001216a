"""Reads the metadata of an .xls workbook's sheets, with xlrd."""

import io
from pathlib import Path

import xlrd

from privsurv._sources.sheet_metadata import SheetMetadata, extract_format_text


def scan_sheet(path: Path, name: str) -> tuple[SheetMetadata, bool]:
    """Return the sheet's metadata, and whether the workbook counts days from 1904."""
    with xlrd.open_workbook(
        str(path),
        logfile=io.StringIO(),  # The default is standard output.
        formatting_info=True,
        on_demand=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,
    ) as book:
        sheet = book.sheet_by_name(name)
        texts = [
            extract_format_text(book.format_map[style.format_key].format_str or "")
            for style in book.xf_list
        ]
        metadata = SheetMetadata({i + 1 for i, row in sheet.rowinfo_map.items() if row.hidden})
        for row_index in range(sheet.nrows) if any(texts) else ():
            for index, cell in enumerate(sheet.row(row_index)):
                if cell.ctype == xlrd.XL_CELL_NUMBER and (text := texts[cell.xf_index]):
                    metadata.format_texts[index, text] = row_index + 1
        return metadata, bool(book.datemode)
