"""What is suspect in a request, though nothing shows that the real API refuses it."""

from collections.abc import Iterator

from ptc_emulator.conversation.request import Request
from ptc_emulator.rules.catalog import RuleSet, Violation
from ptc_emulator.rules.structured import subschemas

_DAYS_OF_NOTICE = 31


def notices_for(request: Request, rules: RuleSet) -> list[str]:
    return [
        f"{each.message}. {each.rule.hint} ({each.rule.id})"
        for each in _suspicions(request)
        if each.rule.id not in rules.allowed
    ]


def _suspicions(request: Request) -> Iterator[Violation]:
    transcript, model = request.transcript, request.model
    if not transcript.opens_turn:  # Once in a turn is enough.
        return
    if 0 < (model.days_left(request.received_at) or 0) <= _DAYS_OF_NOTICE:
        yield Violation("model-retiring", model=model.id, date=model.retires_on)
    for attachment in transcript.notes.attachments:
        media = attachment.media if attachment.type == "document" else None
        if media and media.is_pdf and media.pdf_start.problem == "damaged":
            yield Violation("pdf-damaged", path=attachment.path)
        elif media and not media.is_pdf and media.media_type != "text/plain":
            yield Violation("document-type", path=attachment.path, type=media.media_type)
    if not transcript.passes:  # Once in a conversation.
        roots = [tool.schema for tool in request.toolbox.strict]
        roots += [request.output_format["schema"]] if request.output_format else []
        keywords = {name for root in roots for _, schema in subschemas(root) for name in schema}
        if keywords & {"minLength", "maxLength"}:
            yield Violation("strict-length")
