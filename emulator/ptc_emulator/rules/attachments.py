"""Rules about images, documents and search results."""

from collections.abc import Iterator

from ptc_emulator.conversation.attachments import Attachment
from ptc_emulator.conversation.request import Request
from ptc_emulator.rules.catalog import Violation
from ptc_emulator.wire.model_table import ModelInfo

_MAX_IMAGE_CHARACTERS = 10 << 20
_MAX_EDGE = 8000
# Reports give 2,000 pixels, and later 3,000.
_MANY_IMAGES, _MAX_EDGE_OF_MANY = 20, 3000
_MIXED_CITATIONS = {"document": "citations-mixed", "search_result": "citations-mixed/search-result"}
_SIGNATURES = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}


def attachment_violations(request: Request) -> Iterator[Violation]:
    attachments = request.transcript.attachments
    if not attachments:
        return
    yield from _citation_violations(request)
    images = [each for each in attachments if each.type == "image"]
    limit = 600 if request.model.context_window > 200_000 else 100
    if len(images) > limit:
        yield Violation("images-too-many", count=len(images), limit=limit)
    pages = 0
    for attachment in attachments:
        source = attachment.source
        if source["type"] == "url" and not source["url"].lower().startswith("https://"):
            yield Violation("source-url")
        elif source["type"] == "base64" and attachment.type == "image":
            yield from _image_violations(attachment, len(images), request.model)
            yield from _scaling_violations(attachment, request)
        elif source["type"] == "base64":
            pages += attachment.pages
            if b"%PDF" not in (attachment.head or b""):
                yield Violation("pdf-invalid", path=attachment.path)
            elif pages > limit:
                yield Violation("pdf-too-long", path=attachment.path, limit=limit)


def _image_violations(image: Attachment, count: int, model: ModelInfo) -> Iterator[Violation]:
    path, data, declared = image.path, image.source["data"], image.source["media_type"]
    head = image.head or b""
    actual = next((kind for kind, start in _SIGNATURES.items() if head.startswith(start)), None)
    if not data:
        yield Violation("image-invalid/empty", path=path)
    elif image.head is None:
        yield Violation("image-invalid/base64", path=path)
    elif len(data) > _MAX_IMAGE_CHARACTERS:
        yield Violation("image-too-large", path=path, size=len(data))
    elif actual is None:
        yield Violation("image-invalid")
    elif actual != declared and model.version[:1] != (3,):  # That generation did not mind.
        yield Violation("image-invalid/type", path=path, declared=declared, actual=actual)
    elif max(image.size) > _MAX_EDGE:
        yield Violation("image-too-large/edge", path=path, limit=_MAX_EDGE)
    elif count > _MANY_IMAGES and max(image.size) > _MAX_EDGE_OF_MANY:
        yield Violation("image-too-large/many", path=path, limit=_MAX_EDGE_OF_MANY)


def _scaling_violations(image: Attachment, request: Request) -> Iterator[Violation]:
    """The API scales an image down to fit the model, unless its coordinates matter."""
    is_marked = (image.block.get("transformations") or {}).get("oversized_image") == "error"
    if not (is_marked or image.from_toolset) or not all(image.size):
        return
    if (fitted := request.tokenizer.fitted(*image.size)) != image.size:
        yield Violation(
            "image-too-large/would-shrink" if is_marked else "image-too-large/screenshot",
            path=image.path,
            size="{}x{}".format(*image.size),
            fitted="{}x{}".format(*fitted),
        )


def _citation_violations(request: Request) -> Iterator[Violation]:
    attachments = request.transcript.attachments
    for kind, rule_id in _MIXED_CITATIONS.items():
        alike = [each for each in attachments if each.type == kind]
        for each in alike[1:]:
            if each.asks_for_citations != alike[0].asks_for_citations:
                message = each.path.partition(".content")[0]
                yield Violation(rule_id, path=message)
    if request.output_format and any(each.asks_for_citations for each in attachments):
        yield Violation("format-with-citations")
