"""Users' text as LaTeX that prints it as typed, with no extra package."""

import re
import unicodedata

_SYMBOLS = {
    **{symbol: "\\" + symbol for symbol in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "→": r"$\rightarrow$",
    "←": r"$\leftarrow$",
    "↔": r"$\leftrightarrow$",
    "↦": r"$\mapsto$",
    "⇒": r"$\Rightarrow$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≠": r"$\neq$",
    "≈": r"$\approx$",
    "∈": r"$\in$",
    "∑": r"$\sum$",
    "∞": r"$\infty$",
    "⊗": r"$\otimes$",
    "\N{MINUS SIGN}": "$-$",
    **{digit: f"$_{value}$" for value, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{digit: f"$^{value}$" for value, digit in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ":
    # Unicode spells it "lamda".
    _name = unicodedata.name(_letter).split()[-1].lower().replace("lamda", "lambda")
    _SYMBOLS[_letter] = f"$\\{_name.capitalize() if _letter.isupper() else _name}$"


def escape(text: str) -> str:
    composed = unicodedata.normalize("NFC", text)
    escaped = "".join(_SYMBOLS.get(symbol, symbol) for symbol in composed)
    # TeX would join these pairs into a dash or a quotation mark.
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)
