"""The script of ptc-emulator's stand-ins for the built-in skills. It runs in the container.

Usage: create.py FILE TITLE [LINE]...    FILE ends in .pptx, .xlsx, .docx or .pdf.
"""

import sys
from importlib import import_module


def create_pptx(path: str, title: str, lines: list[str]) -> None:
    presentation = import_module("pptx").Presentation()
    slide = presentation.slides.add_slide(presentation.slide_layouts[1])
    slide.shapes.title.text, slide.placeholders[1].text = title, "\n".join(lines)
    presentation.save(path)


def create_xlsx(path: str, title: str, lines: list[str]) -> None:
    workbook = import_module("openpyxl").Workbook()
    for line in (title, *lines):
        workbook.active.append([line])
    workbook.save(path)


def create_docx(path: str, title: str, lines: list[str]) -> None:
    document = import_module("docx").Document()
    document.add_heading(title)
    for line in lines:
        document.add_paragraph(line)
    document.save(path)


def create_pdf(path: str, title: str, lines: list[str]) -> None:
    canvas = import_module("reportlab.pdfgen.canvas").Canvas(path)
    text = canvas.beginText(72, 770)
    text.textLines([title, *lines])
    canvas.drawText(text)
    canvas.save()


CREATORS = {"pptx": create_pptx, "xlsx": create_xlsx, "docx": create_docx, "pdf": create_pdf}

if __name__ == "__main__":
    match sys.argv[1:]:
        case [path, title, *lines] if create := CREATORS.get(path.rpartition(".")[2]):
            create(path, title, lines)
        case _:
            sys.exit(__doc__)
