"""Users' text as LaTeX that prints it as typed, under any engine and font encoding."""

import re
import unicodedata

from pylatexenc.latexencode import get_builtin_uni2latex_dict

from ...errors import PermeqError

# Where pylatexenc's table has no entry, or one that prints another sign.
_CORRECTIONS = {
    "|": r"\textbar",
    "`": r"\textasciigrave",
    '"': r"\texttt{\char34}",
    "Ű": r"\H{U}",
    "ű": r"\H{u}",
    **{
        c: rf"\textcommabelow{{{base}}}" for c, base in zip("ȘșȚț", "SsTt", strict=True)
    },
    **{c: rf"\ensuremath{{^{power}}}" for power, c in enumerate("¹²³", 1)},
    "→": r"\ensuremath{\rightarrow}",
    "←": r"\ensuremath{\leftarrow}",
}
# Its entries that are wrong, or need more than amssymb. The tests compile the rest.
_UNUSABLE = re.compile(
    "[ĦħĸĿŀŉŦŧƕƞȨȩəɛɸʔʞ˙\u0300-\u036fΐόϒ\u0400-\u04ff\u2011⅓-⅞↜↝⇅⇵∟∬∭∯∰∱∻∾≆≋≌≙≛≭≸≹"
    "⊧⊨⊫⊶⊷⊹⊾⋘⋙⋨⋰⌆⌕⌖◯♩♭♮♯⨏⨖]"
)
_NO_SUCH_LETTER = re.compile(r"\\boldsymbol|\\math(bb|scr)\{[^A-Z]")
# LaTeX's default encoding lacks these.
_ONLY_IN_T1 = re.compile(r"\\(k|dh|th|dj|ng|guil\w+|quote\w+base)\b", re.IGNORECASE)


def escape(text: str, fix: str = "") -> str:
    """`fix` ends the error for a character that cannot be typeset."""
    escaped = "".join(_symbol(c, fix) for c in unicodedata.normalize("NFC", text))
    # TeX would join these pairs into a dash or a quotation mark.
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)


def needs_amssymb(text: str) -> bool:
    """Whether `text` has maths beyond plain Greek, and so may use the AMS fonts."""
    return any(c in "ϰ϶‵" or c >= "℀" and c not in _CORRECTIONS for c in text)


def _symbol(symbol: str, fix: str) -> str:
    latex: str | None = _CORRECTIONS.get(symbol)
    latex = latex or get_builtin_uni2latex_dict().get(ord(symbol))
    if latex is None and symbol.isascii():
        return symbol
    if latex is None or _UNUSABLE.match(symbol) or _NO_SUCH_LETTER.search(latex):
        name = unicodedata.name(symbol, "unnamed").lower()
        raise PermeqError(
            f"LaTeX's standard fonts lack {symbol!r} (U+{ord(symbol):04X}, {name}){fix}"
        )
    if _ONLY_IN_T1.match(latex):
        return rf"{{\fontencoding{{T1}}\selectfont{latex}}}"
    # A command's name would swallow the letters or the space that follow it.
    return re.sub(r"\\[a-zA-Z]+$", r"\g<0>{}", latex.replace("mathscr", "mathcal"))
