"""Images, documents and search results."""

import base64

from tests.conversation.pdfs import pdf_of
from tests.rules.cases import CALL, IMAGE, OURS, case, encoded, png, said
from tests.rules.history_cases import FOUND
from tests.rules.request_cases import DOCUMENT
from tests.support.agents import post, result, user
from tests.support.skills import zipped

SOURCE = "messages.0.content.0.image.source.base64"
TOO_WIDE = f"{SOURCE}.data: At least one of the image dimensions exceed max allowed size"
CITED = {"citations": {"enabled": True}}
EXACT = {"transformations": {"oversized_image": "error"}}
COMPUTER = {"toolset_name": "computer"}


def showing(*blocks):
    return {"messages": [user(list(blocks))]}


def pdf(data):
    source = {"type": "base64", "media_type": "application/pdf", "data": encoded(data)}
    return {"type": "document", "source": source}


def pages(count):
    return pdf(pdf_of(*[""] * count))


def by_file_id(kind, name, data, **body):
    def act(server):
        source = {"type": "file", "file_id": server.client().files.upload(file=(name, data)).id}
        return post(server, **showing({"type": kind, "source": source}), **body)

    return act


def screenshot(image):
    return {"messages": said(CALL | COMPUTER, then=[result(CALL, [image], **COMPUTER)])}


CASES = [
    case(
        "source-url",
        "Only HTTPS URLs are supported.",
        **showing({"type": "image", "source": {"type": "url", "url": "data:image/png;base64,"}}),
    ),
    case("image-invalid", "Could not process image", **showing(png(data=encoded(b"<svg/>")))),
    case("image-invalid/empty", f"{SOURCE}: image cannot be empty", **showing(png(data=""))),
    case(
        "image-invalid/base64",
        f"{SOURCE}: invalid base64 data",
        **showing(png(data="data:image/png;base64,iVBORw0K")),
    ),
    case(
        "image-invalid/type",
        "messages.2.content.0.tool_result.content.0.image.source.base64: The image was specified "
        "using the image/jpeg media type, but the image appears to be a image/png image",
        **screenshot(png(media_type="image/jpeg")),
    ),
    case(
        "image-too-large",
        f"{SOURCE}: image exceeds 10 MB maximum: 10485764 bytes > 10485760 bytes",
        **showing(png(data="iVBO" + "RwAA" * (10 << 18))),
    ),
    case("image-too-large/edge", f"{TOO_WIDE}: 8000 pixels", **showing(png(8001))),
    case(
        "image-too-large/many",
        f"{TOO_WIDE} for many-image requests: 3000 pixels",
        **showing(png(3001), *[IMAGE] * 20),
    ),
    case(
        "image-too-large/would-shrink",
        "messages.0.content.0: image dimensions 1920x1080 exceed the maximum image size of a model "
        "named on this request and would be downsized to 1456x819; <more>",
        **showing(png(1920, 1080) | EXACT),
    ),
    case(
        "image-too-large/screenshot",
        "messages.2.content.0.tool_result.content.0: a toolset's image is not scaled down, <more>",
        model="claude-opus-5",
        **screenshot(png(3840, 2160)),
    ),
    case(
        "images-too-many",
        "messages: at most 100 images may be provided, and there are 101" + OURS,
        model="claude-haiku-4-5",
        **showing(*[png()] * 101),
    ),
    case(
        "pdf-invalid",
        "messages.0.content.0.pdf.source.base64.data: The PDF specified was not valid.",
        **showing(pdf(b"<html>")),
    ),
    case(
        "pdf-invalid/password",
        "messages.0.content.0.pdf.source.base64.data: The PDF specified is password protected.",
        **showing(pdf(pdf_of("Tides", password="neap"))),
    ),
    case("pdf-invalid", "<more> was not valid.", by_file_id("document", "a.pdf", b"<html>")),
    case("image-invalid", "Could not process image", by_file_id("image", "a.txt", b"Tides")),
    case(
        "image-too-large/edge",
        f"{TOO_WIDE}: 8000 pixels",
        by_file_id("image", "a.png", base64.b64decode(png(8001)["source"]["data"])),
    ),
    case(
        "document-format",
        "Unsupported document file format: application/zip. Only PDF and plaintext documents are "
        "supported.",
        by_file_id("document", "a.zip", zipped([("sheet.xml", b"<a/>")])[0][1]),
    ),
    case(
        "pdf-too-long",
        "<more> A maximum of 100 PDF pages may be provided.",
        by_file_id("document", "a.pdf", pdf_of(*[""] * 101), model="claude-haiku-4-5"),
    ),
    case(
        "pdf-too-long",
        "messages.0.content.1.pdf.source.base64.data: A maximum of 100 PDF pages may be provided.",
        model="claude-haiku-4-5",
        **showing(pages(60), pages(41)),
    ),
    case(
        "citations-mixed",
        "messages.0.content: Citations must be either enabled or disabled on all `document` <more>",
        **showing(DOCUMENT | CITED, DOCUMENT),
    ),
    case(
        "citations-mixed/search-result",
        "messages.0.content: Citations must be either enabled or disabled on all `search_<more>",
        **showing(FOUND, FOUND | CITED),
    ),
]

ACCEPTED = {
    "a large image, which is scaled down": showing(png(8000, 8000), *[png()] * 19),
    "an exact image that fits": {"model": "claude-opus-5", **showing(png(1920, 1080) | EXACT)},
    "a long PDF in a long window": showing(pages(101)),
    "a cited document beside an uncited search result": showing(DOCUMENT | CITED, FOUND),
}
