"""Reads the metadata of an .ods workbook's sheets from its XML."""

import zipfile
from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring, iterparse

from privsurv._sources.sheet_metadata import SheetMetadata, require_dense_sheet

CONTENT_PART, _STYLES_PART = "content.xml", "styles.xml"
_TABLE, _STYLE, _NUMBER = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("table", "style", "datastyle")
)


def scan_sheets(archive: zipfile.ZipFile) -> dict[str, SheetMetadata]:
    """Scan every sheet, since calamine loads them all when it opens the workbook."""
    texts: dict[str, str] = {}
    if _STYLES_PART in archive.namelist():
        _collect_format_texts(fromstring(archive.read(_STYLES_PART)), texts)
    sheets, xml_size = {}, archive.getinfo(CONTENT_PART).file_size
    scanner = _SheetScanner(texts, xml_size)
    with archive.open(CONTENT_PART) as file:
        for event, element in iterparse(file, ("start", "end")):
            if event == "start":
                if element.tag == f"{_TABLE}table":
                    scanner = _SheetScanner(texts, xml_size, element.get(f"{_TABLE}name", ""))
                    sheets[scanner.name] = scanner.metadata
            elif element.tag == f"{_TABLE}table-row":
                scanner.add_row(element)
                element.clear()
            elif element.tag == f"{_TABLE}table-column":
                scanner.add_column(element)
            elif element.tag.endswith("}automatic-styles"):
                _collect_format_texts(element, texts)
    return sheets


def _collect_format_texts(root: Element, texts: dict[str, str]) -> None:
    """Add each number style's literal text to `texts`, under its name and its cell styles'."""
    for style in root.iter(f"{_NUMBER}number-style"):
        literals = (literal.text or "" for literal in style.iter(f"{_NUMBER}text"))
        texts[style.get(f"{_STYLE}name", "")] = "".join(literals).strip()
    for style in root.iter(f"{_STYLE}style"):
        source = style.get(f"{_STYLE}data-style-name") or style.get(f"{_STYLE}parent-style-name")
        texts[style.get(f"{_STYLE}name", "")] = texts.get(source or "", "")


class _SheetScanner:
    def __init__(self, texts: dict[str, str], xml_size: int, name: str = "") -> None:
        self.name, self.metadata = name, SheetMetadata()
        self._texts, self._xml_size = texts, xml_size
        self._column_styles: list[tuple[range, str]] = []
        self._height = self._width = 0

    def add_column(self, column: Element) -> None:
        start = self._column_styles[-1][0].stop if self._column_styles else 0
        indices = range(start, start + _get_count(column, "columns-repeated"))
        self._column_styles.append((indices, column.get(f"{_TABLE}default-cell-style-name", "")))

    def add_row(self, row: Element) -> None:
        first_row, metadata = self._height + 1, self.metadata
        self._height += _get_count(row, "rows-repeated")
        is_empty = True
        for indices, cell in _iter_cells(row):
            if (span := _get_count(cell, "rows-spanned")) > 1:
                metadata.merged_ranges.append((indices.start, first_row, first_row + span - 1))
            if len(cell) or any(key.endswith("value") for key in cell.attrib):
                is_empty, self._width = False, max(self._width, indices.stop)
                require_dense_sheet(self.name, self._height, self._width, self._xml_size)
                for index in indices:
                    if text := self._texts.get(self._get_style(cell, index)):
                        metadata.format_texts[index, text] = self._height
            elif cell.get(f"{_TABLE}formula"):
                metadata.uncalculated_rows[indices.start].append(first_row)
        if not is_empty and row.get(f"{_TABLE}visibility", "visible") != "visible":
            metadata.hidden_rows.update(range(first_row, self._height + 1))

    def _get_style(self, cell: Element, index: int) -> str:
        defaults = (style for indices, style in self._column_styles if index in indices)
        return cell.get(f"{_TABLE}style-name") or next(defaults, "")


def _iter_cells(row: Element) -> Iterator[tuple[range, Element]]:
    """Yield each cell element with the column indices that it repeats over."""
    indices = range(0)
    for cell in row:
        indices = range(indices.stop, indices.stop + _get_count(cell, "columns-repeated"))
        yield indices, cell


def _get_count(element: Element, name: str) -> int:
    return int(element.get(f"{_TABLE}number-{name}", 1))
