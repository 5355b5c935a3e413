"""Code as (style, text) pairs. The page makes the elements, so no HTML is ever sent."""

from itertools import groupby

_STYLES = (
    ("Token.Comment", "comment"),
    ("Token.Keyword.Constant", "number"),
    ("Token.Keyword", "keyword"),
    ("Token.Operator.Word", "keyword"),
    ("Token.Literal.String.Interpol", "keyword"),
    ("Token.Literal.String", "string"),
    ("Token.Literal.Number", "number"),
    ("Token.Name.Builtin", "name"),
    ("Token.Name.Function", "name"),
    ("Token.Name.Class", "name"),
    ("Token.Name.Variable", "name"),
)


def highlight(code: str, language: str) -> list[tuple[str, str]]:
    """The texts, joined, are exactly `code`."""
    from pygments.lexers import get_lexer_by_name  # Slow to import, and most servers never need it.

    tokens = get_lexer_by_name(language).get_tokens_unprocessed(code)
    runs = groupby(tokens, key=lambda token: _style(str(token[1])))
    return [(style, "".join(text for _, _, text in run)) for style, run in runs]


def _style(token_type: str) -> str:
    return next((style for prefix, style in _STYLES if token_type.startswith(prefix)), "")
