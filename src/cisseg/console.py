"""Text for a console whose encoding lacks some characters, as Windows' code pages do."""

import codecs

STAND_INS = "cisseg.stand_ins"
"""The name of an encoding error handler that writes the nearest ASCII."""

_ASCII = {"─": "-", "–": "-", "−": "-", "→": "->", "±": "+-", "×": "x", "…": "...", "λ": "lambda"}


def _stand_ins(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    text = "".join(_ASCII.get(one, one) for one in error.object[error.start : error.end])
    return text.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(STAND_INS, _stand_ins)


def printable(text: str, encoding: str | None) -> str:
    """`text` with a stand-in for each character that `encoding` lacks."""
    return text.encode(encoding, STAND_INS).decode(encoding) if encoding else text
