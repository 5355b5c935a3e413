"""What text, images and PDFs cost, through `count_tokens`."""

import base64
import io
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ptc_emulator.conversation.tokens import NEWER, OLDER
from tests.conversation.pdfs import pdf_of
from tests.support.agents import assistant, post, user

OLD, NEW = "claude-sonnet-4-6", "claude-opus-5"


def cost(emulator, *blocks, model=OLD):
    """The tokens that the blocks add to a message."""
    question = {"type": "text", "text": "Well?"}
    return count(emulator, [user([*blocks, question])], model) - count(
        emulator, [user([question])], model
    )


def count(emulator, messages, model):
    path = "/v1/messages/count_tokens"
    response = post(emulator, path=path, max_tokens=..., model=model, messages=messages)
    return response.json()["input_tokens"]


def attached(kind, media_type, data):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": kind, "source": source}


def image(size, kind="png", **options):
    saved = io.BytesIO()
    Image.new("RGB", size).save(saved, kind, **options)
    return attached("image", f"image/{kind}", saved.getvalue())


def pdf(pages, text):
    return attached("document", "application/pdf", pdf_of(*[text] * pages))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("png", {}),
        ("gif", {}),
        ("jpeg", {}),
        ("jpeg", {"progressive": True, "comment": "x" * 60_000}),
        ("webp", {}),
        ("webp", {"lossless": True}),
        ("webp", {"xmp": b"<x/>"}),
    ],
)
def test_an_image_costs_a_token_for_each_patch(emulator, kind, options):
    assert cost(emulator, image((540, 360), kind, **options)) == 20 * 13 + 3


@pytest.mark.parametrize(("model", "patches"), [(OLD, 1568), (NEW, 4784)])
def test_a_large_image_is_scaled_down_to_the_model_s_limit(emulator, model, patches):
    assert cost(emulator, image((3000, 2000)), model=model) == pytest.approx(patches, rel=0.03)


@pytest.mark.parametrize("pages", [1, 30])
def test_a_pdf_costs_by_its_pages_and_their_text(emulator, pages):
    blank = cost(emulator, pdf(pages, ""))
    full = cost(emulator, pdf(pages, "tide " * 500))
    assert blank == pytest.approx(1570 * pages, rel=0.03)
    assert 500 * pages < full - blank < 1000 * pages


@pytest.mark.parametrize(("model", "is_read"), [("claude-haiku-4-5", False), (OLD, True)])
def test_only_newer_models_read_the_thinking_of_earlier_turns(emulator, model, is_read):
    thought = {"type": "thinking", "thinking": "Hmm. " * 100, "signature": "QUJD" * 30}
    answer = {"type": "text", "text": "Yes."}
    with_it, without = (
        count(emulator, [user("Go."), assistant(blocks), user("More.")], model)
        for blocks in ([thought, answer], [answer])
    )
    assert (with_it > without + 100) if is_read else (with_it <= without)


def test_a_long_text_costs_what_its_parts_do(emulator):
    words = random.Random(0).choices(
        ["tide", "12,480", "Harbour", '{"id":', "潮汐", "\n   "], k=40_000
    )
    parts = [" ".join(words[start : start + 200]) for start in range(0, len(words), 200)]
    whole = cost(emulator, {"type": "text", "text": "".join(parts)})
    assert whole == pytest.approx(
        cost(emulator, *({"type": "text", "text": part} for part in parts)), rel=0.03
    )


TEXTS = st.text("ab Z9.é字\n", max_size=40) | st.sampled_from(["a" * 3000, "9. " * 3000])


@given(st.lists(TEXTS, max_size=4).map("".join), TEXTS, st.sampled_from([OLDER, NEWER]))
def test_a_text_never_costs_less_for_growing(text, more, tokenizer):
    assert tokenizer.text(text + more) >= tokenizer.text(text)
