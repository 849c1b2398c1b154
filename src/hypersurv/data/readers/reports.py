"""Report text, from a table or from a folder of text files and PDFs."""

from pathlib import Path

import pypdf

from hypersurv.core.columns import is_missing
from hypersurv.core.errors import InputError, listing
from hypersurv.data.readers.clinical import patient_column
from hypersurv.data.readers.limits import LIMITS, check_limit
from hypersurv.data.readers.slides import list_files
from hypersurv.data.readers.tables import first_column, read_table

_TEXT_COLUMNS = ("text", "report", "report_text", "pathology_report")
WRITTEN_BY = "written_by_model"


def read_reports(path: Path) -> tuple[list[tuple[str, str]], dict[str, list[str]], str]:
    """Each report's name and text, those without text by reason, and the model that wrote them."""
    left_out: dict[str, list[str]] = {}
    author = ""
    if path.is_dir():
        reports = []
        for file in list_files(path, (".txt", ".pdf")):
            is_pdf = file.suffix.lower() == ".pdf"
            text = _pdf_text(file) if is_pdf else _plain_text(file)
            if is_pdf and not text.strip():
                left_out.setdefault("a scanned PDF, which needs OCR", []).append(file.name)
            else:
                reports.append((file.stem, text))
    else:
        table = read_table(path)
        id_column = patient_column(table, path)
        others = list(table.columns.drop(id_column))
        column = first_column(others, _TEXT_COLUMNS) or (others[0] if len(others) == 1 else None)
        if column is None:
            raise InputError(
                f"{path}: call the column of reports 'text'. It has: {listing(others)}."
            )
        reports = list(zip(table[id_column], table[column], strict=True))
        author = listing(table[WRITTEN_BY].unique()) if WRITTEN_BY in table else ""
    for name, text in reports:
        check_limit(len(text), "characters", f"{path}: the report of {name}")
    if empty := [name for name, text in reports if is_missing(text)]:
        left_out["no text"] = empty
    reports = [
        (n, text.replace("\r\n", "\n").strip()) for n, text in reports if not is_missing(text)
    ]
    if not reports:
        reasons = "; ".join(f"{why}: {listing(names)}" for why, names in left_out.items())
        raise InputError(f"{path} holds no readable report ({reasons}).")
    return reports, left_out, author


def _plain_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(LIMITS["characters"] + 1)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _pdf_text(path: Path) -> str:
    text = ""
    try:
        for page in pypdf.PdfReader(path).pages:
            text += page.extract_text() + "\n"
            if len(text) > LIMITS["characters"]:
                break
    except Exception as error:  # A damaged PDF can fail anywhere in its parser.
        raise InputError(f"{path} cannot be read as a PDF: {error}") from error
    return text
