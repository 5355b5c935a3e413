"""Real PDFs, for tests of what reads them."""

import io

from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject


def pdf_of(*pages, password=None):
    """A PDF with one line of text on each page. A page given as bytes is its whole drawing."""
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    writer = PdfWriter()
    for text in pages:
        page, stream = writer.add_blank_page(612, 792), StreamObject()
        page[NameObject("/Resources")] = _pdf_value({"/Font": {"/F1": font}})
        stream.set_data(
            text if isinstance(text, bytes) else f"BT /F1 9 Tf 9 700 Td ({text}) Tj ET".encode()
        )
        page.replace_contents(stream.flate_encode())
    if password:
        writer.encrypt(password)
    saved = io.BytesIO()
    writer.write(saved)
    return saved.getvalue()


def _pdf_value(value):
    if isinstance(value, str):
        return NameObject(value)
    return DictionaryObject({NameObject(key): _pdf_value(each) for key, each in value.items()})
