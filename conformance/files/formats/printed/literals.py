"""Rewrites each language's number literals in the one spelling that `numerals.NUMBER` matches, digit for digit."""

import re

_START = r"(?<![\w.])"
_END = r"(?![\w.])"
_FLOAT_TYPE = r"(?:(?:std|core)::)?(?:f16|f32|f64|[fF]loat(?:16|32|64|_t|(?:16|32|64)_t)?|[dD]ouble|long\sdouble|half)"
_OWNER = rf"(?:(?:{_FLOAT_TYPE}|Number|np|numpy|jnp|torch|math|Math)(?:\.|::)|\.)"
_LIMITS = r"(?:std::)?numeric_limits<[\w :]{1,30}>::"
_NOT_FINITE = {
    "nan": rf"""{_OWNER}(?:nan|NaN|NAN) | NaN(?:16|32|64) | {_LIMITS}(?:quiet|signaling)_NaN\(\) | math\.NaN\(\)
        | (?:__builtin_|std::)?(?i:nan)[fl]?\((?:""|ind|snan|0x[0-9a-fA-F]{{1,16}})\) | 1\.\#(?:QNAN|SNAN|IND)0*""",
    "inf": rf"""{_OWNER}(?:inf|Inf|infinity|INFINITY|POSITIVE_INFINITY|PositiveInfinity) | Inf(?:16|32|64)
        | {_LIMITS}infinity\(\) | __builtin_(?:inf|huge_val)[fl]?\(\) | HUGE_VAL[FL]? | 1\.\#INF0* | \u221e""",
    "-inf": rf"{_OWNER}(?:NEG_INFINITY|NEGATIVE_INFINITY|NegativeInfinity)",
}
_QUOTED = re.compile(r"""\bfloat\(['"]([+-]?(?i:nan|inf|infinity))['"]\)""")

_FRACTION = r"(?:[0-9]++\.[0-9]*+|\.[0-9]++)"
_HEX_FLOAT = r"0[xX][0-9a-fA-F.]++[pP][+-]?[0-9]++"
_FLOAT = rf"(?:{_HEX_FLOAT}|{_FRACTION}(?:[eE][+-]?[0-9]++)?|[0-9]++[eE][+-]?[0-9]++)"
_FLOAT_SUFFIX = r"(?:_?(?:[fF]|bf|BF)(?:16|32|64|128)|[fFdDlL])"
_SUFFIXED = re.compile(rf"{_START}({_FLOAT}){_FLOAT_SUFFIX}(?![\w.+-])")
_FORTRAN_EXPONENT = re.compile(rf"{_START}({_FRACTION})[dD]([+-]?[0-9]{{1,3}}){_END}")
_JULIA_EXPONENT = re.compile(rf"{_START}({_FRACTION}|[0-9]++)f([+-]?[0-9]{{1,2}}){_END}")
# 1.5f32 is 1.5 in Rust and C, and 1.5e32 in Julia. Any other exponent, or Julia's name for the type, tells which.
_IS_JULIA = re.compile(rf"[0-9]\.[0-9]*+f(?!16|32|64|128)[+-]?[0-9]{{1,2}}{_END}|\{{Float32\b|\bFloat32\[")

_SEPARATED = re.compile(rf"{_START}\.?[0-9](?:[0-9a-fA-FxX.]|(?<=[eE])[+-]|_++(?=[0-9a-fA-F])|'(?=[0-9a-fA-F]))++")
_INTEGER_SUFFIX = r"(?:_?[iu](?:8|16|32|64|128|size)|[uU]?(?:ll?|LL?)|(?:ll?|LL?)?[uU]|n)"
_OTHER_BASE = re.compile(
    rf"{_START}(0[xX][0-9a-fA-F]{{1,16}}+|0[bB][01]{{1,64}}|0o[0-7]{{1,22}}){_INTEGER_SUFFIX}?{_END}"
)
_SUFFIXED_INTEGER = re.compile(rf"{_START}(?<![eE][+-])([0-9]++)(?:{_INTEGER_SUFFIX}|{_FLOAT_SUFFIX})(?![\w.+-])")
_CASTS = re.compile(rf"\( ?(?:const )?(?:{_FLOAT_TYPE}|_Float16|__fp16) ?\) ?(?=[-+(.\w])| as f(?:32|64)\b")
_NAMED_CAST = re.compile(rf"\bstatic_cast<{_FLOAT_TYPE}>(?=\()")
_LOOSE_SIGN = re.compile(r"([{,] {0,40}[+-]) {1,40}(?=[0-9.])")


def with_plain_fractions(text: str) -> str:
    """Rewrites the spellings that can be nothing but a number, wherever they stand: NaN, infinity and fractions."""
    if re.search("(?i)nan|in[fd]|huge|\u221e", text):
        text = _QUOTED.sub(r"\1", text)
        for plain, spellings in _NOT_FINITE.items():
            text = re.sub(rf"(?x){_START}(?:{spellings}){_END}", plain, text)
    if not re.search("[0-9.][_fFdDlLbB]", text):
        return text
    if _IS_JULIA.search(text):
        text = _JULIA_EXPONENT.sub(r"\1e\2", text)
    return _SUFFIXED.sub(r"\1", _FORTRAN_EXPONENT.sub(r"\1e\2", text))


def with_plain_literals(code: str) -> str:
    """Rewrites those that could be a heading in a table, such as 2d or 0_1, and takes out casts to a float."""
    if re.search("[0-9]['_]", code):
        code = with_plain_fractions(_SEPARATED.sub(lambda found: re.sub("['_]", "", found[0]), code))
    code = _OTHER_BASE.sub(lambda found: str(int(found[1], 0)), code)
    code = _SUFFIXED_INTEGER.sub(r"\1", code)
    return _LOOSE_SIGN.sub(r"\1", _NAMED_CAST.sub("float", _CASTS.sub("", code)))
