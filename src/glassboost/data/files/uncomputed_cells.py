"""Find the cells of an .xlsx sheet that Calamine reads as empty although they are not."""

import posixpath
import re
from collections.abc import Iterator
from typing import IO, NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

_BOOK, _LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_FORMULA_OR_ERROR = re.compile(rb"""[<:]f[\s/>]|t=["']e["']""")


class UncomputedCell(NamedTuple):
    """`row` and `column` count from 0. `error` is None for a formula with no saved result."""

    row: int
    column: int
    error: str | None


def uncomputed_cells(stream: IO[bytes], sheet: str) -> list[UncomputedCell]:
    """Return them in reading order. A workbook in another format than .xlsx gives none."""
    if not is_zipfile(stream):
        return []
    with ZipFile(stream) as book:
        if not {_BOOK, _LINKS} <= set(book.namelist()):
            return []
        path = _path_of(book, sheet)
        if not _FORMULA_OR_ERROR.search(book.read(path)):  # Parsing is much slower.
            return []
        with book.open(path) as cells:
            return list(_scan(cells))


def _path_of(book: ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(book.read(_BOOK)).iterfind(".//{*}sheet")
    entry = {each.get("name"): each for each in sheets}[sheet]
    link = {key.rpartition("}")[2]: value for key, value in entry.items()}["id"]
    links = {each.get("Id"): each for each in ElementTree.fromstring(book.read(_LINKS))}
    return posixpath.normpath(posixpath.join("/xl", links[link].attrib["Target"]))[1:]


def _scan(cells: IO[bytes]) -> Iterator[UncomputedCell]:
    """A row or a cell may leave out its address `r`, and then follows the one before it."""
    row = -1
    for _, element in ElementTree.iterparse(cells):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(element.get("r", row + 2)) - 1, -1
        for cell in element:
            column = _column_number(cell.get("r", "")) if cell.get("r") else column + 1
            kind, value = cell.get("t"), cell.findtext("{*}v")
            is_empty_text = (kind == "str" and value == "") or kind == "inlineStr"
            if kind == "e" and value:
                yield UncomputedCell(row, column, value)
            elif not (value or is_empty_text) and cell.find("{*}f") is not None:
                yield UncomputedCell(row, column, None)
        element.clear()


def _column_number(address: str) -> int:
    number = 0
    for letter in filter(str.isalpha, address.upper()):
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1
