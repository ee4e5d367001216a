"""Reads the metadata of an .xlsx sheet from its XML."""

import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from xml.etree import ElementTree

from privsurv._sources.sheet_metadata import SheetMetadata, extract_format_text, require_dense_sheet

WORKBOOK_PART, _STYLES_PART = "xl/workbook.xml", "xl/styles.xml"
_HIDDEN_ROW = re.compile(rb'<(?:\w+:)?row(?=[^>]* hidden="(?:1|true)")[^>]*? r="(\d+)"')
_STYLED_CELL = re.compile(
    rb'<(?:\w+:)?c(?=[^>]* s="(\d+)")[^>]*? r="([A-Z]+)(\d+)"[^>]*(?<!/)>\s*<(?!/)'
)
_CELL = rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>\s*'
_NONEMPTY_CELL = re.compile(_CELL + rb"<(?!/)")
_FORMULA = re.compile(_CELL + rb"<(?:\w+:)?f\b(.*?)</(?:\w+:)?c>", re.DOTALL)
_RESULT = re.compile(rb"<(?:\w+:)?(?:v|t)\b[^>]*>([^<]*)")


def scan_sheet(archive: zipfile.ZipFile, name: str) -> SheetMetadata:
    metadata, texts = SheetMetadata(), _read_format_texts(archive)
    uncalculated = metadata.uncalculated_rows
    # Some writers store 0 for every formula, and request recalculation on load.
    zero_is_placeholder = b"fullCalcOnLoad" in archive.read(WORKBOOK_PART)
    zero_cells = []
    width = height = size = 0
    for xml in _iter_xml_chunks(archive, name):
        size += len(xml)
        if cells := _NONEMPTY_CELL.findall(xml):
            width = max(width, *map(_parse_column_letters, {letters for letters, _ in cells}))
            height = int(cells[-1][1])
        if b"hidden=" in xml:
            metadata.hidden_rows.update(map(int, _HIDDEN_ROW.findall(xml)))
        for style, letters, row in _STYLED_CELL.findall(xml) if texts else ():
            if style in texts:
                metadata.format_texts[_parse_column_letters(letters) - 1, texts[style]] = int(row)
        for formula in _FORMULA.finditer(xml) if b"f>" in xml or b"<f " in xml else ():
            result, cell_reference = _RESULT.search(formula[3]), (formula[1], int(formula[2]))
            if not result or not (result[1].strip() or b't="str"' in formula[0]):
                uncalculated[_parse_column_letters(cell_reference[0]) - 1].append(cell_reference[1])
            elif result[1] == b"0":
                zero_cells.append(cell_reference)
            else:
                zero_is_placeholder = False
    require_dense_sheet(name, height, width, size)
    for letters, row in zero_cells if zero_is_placeholder else ():
        uncalculated[_parse_column_letters(letters) - 1].append(row)
    return metadata


def _read_format_texts(archive: zipfile.ZipFile) -> dict[bytes, str]:
    """Return the literal text of each cell style's number format, by style index."""
    if _STYLES_PART not in archive.namelist():
        return {}
    root = ElementTree.fromstring(archive.read(_STYLES_PART))
    texts = {
        number_format.get("numFmtId"): extract_format_text(number_format.get("formatCode", ""))
        for number_format in root.iterfind("{*}numFmts/{*}numFmt")
    }
    styles = enumerate(root.iterfind("{*}cellXfs/{*}xf"))
    return {b"%d" % i: text for i, style in styles if (text := texts.get(style.get("numFmtId")))}


def _iter_xml_chunks(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """Yield the sheet's XML in chunks that end at a row boundary."""
    sheets = ElementTree.fromstring(archive.read(WORKBOOK_PART)).iterfind(".//{*}sheet")
    sheet = next(sheet for sheet in sheets if sheet.get("name") == name)
    relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(
        other.attrib["Target"] for other in relationships if other.get("Id") == relationship_id
    )
    members = {member.lower(): member for member in archive.namelist()}
    with archive.open(members["xl/" + target.lower().lstrip("/").removeprefix("xl/")]) as file:
        remainder = b""
        while block := file.read(2**22):
            rows, _, remainder = (remainder + block).rpartition(b"row>")
            yield rows


def _parse_column_letters(letters: bytes) -> int:
    """Return the 1-based column number: A is 1, and AA is 27."""
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)
