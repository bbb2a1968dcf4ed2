"""Reduces source code to names and their values: `static const float y[2] ALIGN(16) = {...}` to `y[2] = {...}`.

Line numbers are kept. What is not understood is left as it is, for the parser to refuse.
"""

import re
from math import prod

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.formats.printed.numerals import NUMBER

_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]{0,200}\)){0,200}+\)){0,200}+\)"
_ATTRIBUTES = re.compile(
    rf"\b(?:__attribute__|__attribute|__declspec|alignas|_Alignas|_Pragma) ?{_PARENTHESES}"
    r"|\[\[(?:\w{1,20}::|maybe_unused|deprecated)[^\[\]\n]{0,200}\]\]"
)
_COMMENTS = re.compile(r"(?m)(?:#|//).*|(?:^|(?<=[\s;]))%(?![ \d]*+[,\]}]).*")
_DEFINED_ARRAY = re.compile(r"(?m)^[ \t]{0,80}# ?define (\w{1,200})(?=[ \t\\\n]{1,80}\{)")
_CONTINUED = re.compile(r"(?m)\\$")
_MATLAB_CONTINUED = re.compile(r"(?m)(?<=[^\s.]) ?\.\.\.[ \t]{0,80}$")
_DECLARING_MACRO = re.compile(r"\b[A-Z_]{1,80}\([^()\n]{0,200}, ?(\w{1,200})\)(?=\[)")  # ALIGNED(16, float, y)[4]
_BLOCK_OPENING = re.compile(
    r"""(?m)^[ \t]{0,80}(?:[a-z]{1,9}\ ){0,3}(?:(?:namespace|class|interface|enum|mod|object)\ [\w:]{1,200}|extern\ "C")
    (?=\s{0,80}\{)(\s*+)\{""",
    re.VERBOSE,
)
_BLOCK_CLOSING = re.compile(r"\}[\s;]*+\Z")

_SIZES = r"\[(?:[^\[\]=\n]|\[(?:[^\[\]=\n]|\[[^\[\]=\n]{0,80}\]){0,80}+\]){0,80}+\]"
_TEMPLATE = r"<(?:[^<>=\n]|<(?:[^<>=\n]|<[^<>=\n]{0,80}>){0,80}+>){0,80}+>"
_HEAD = re.compile(
    rf"""(?m)(?:^|(?<=;)|(?<=\}},))[ \t]{{0,80}}+
    (?P<head>[A-Za-z_@](?:[\w \t:*&@'.]|{_SIZES}|{_TEMPLATE}|{_PARENTHESES}){{0,300}}+)
    (?P<gap>\s{{0,80}}+)(?:=(?!=)|(?=\{{))""",
    re.VERBOSE,
)
_KEYWORDS = re.compile(
    r"\b(?:const|constexpr|static|final|let|var|val|auto|float|double|half|int|long|short|bool|boolean|\w{1,40}_t)\b"
    r"|\w::\w|\w\[[^\]]{0,80}\]\s{1,80}\w"
)
_ELEMENT = r"(?:float|double|half|int|long|short|bool|boolean|float32|float64|int32|int64|Float|Double|Int)"
# What stands between the equals sign and the values, or after them, and says only their type.
_TYPE_WORDS = re.compile(
    rf"""\bnew\ {_ELEMENT}\ ?(?:\[[\d,]{{0,40}}\]){{1,8}}(?=\s{{0,80}}\{{)  # Java, C#
    | \((?:const\ )?{_ELEMENT}\ ?(?:\[\w{{0,40}}\]){{1,8}}\)(?=\ ?\{{)  # a compound literal of C
    | (?:\[[\d.]{{0,9}}\]){{1,8}}{_ELEMENT}(?=\{{)  # Go
    | \bstd::(?:vector|array)(?:{_TEMPLATE})?(?=\ ?\{{)
    | \bnew\ (?=\w{{1,20}}Array\(\[) | &(?=\[|vec!) | \b(?:vec|array)!(?=\[) | \.to_vec\(\) | \ as\ const\b
    | (?<=\bSIMD\d){_TEMPLATE} | (?<=\bSIMD\d\d){_TEMPLATE}""",
    re.VERBOSE,
)
_IS_RUST = re.compile(r"\bvec!\[|\b(?:let|const|static) (?:mut )?\w{1,200} ?[:=]")
_LIST = r"\[(?:[^\[\];]|\[[^\[\];]*+\])*+\]"
_REPEATED = re.compile(rf"\[ ?({NUMBER}|{_LIST}) ?; ?([0-9]{{1,9}}) ?\]")
_FLAT_REPEAT = re.compile(r"\[ ?[+-]?[0-9]{1,20}\.[0-9]{0,20} ?; ?[0-9]{1,9} ?\]")


def without_block_comments(text: str) -> str:
    kept = []
    end = 0
    while (start := text.find("/*", end)) >= 0:
        close = text.find("*/", start + 2)
        if close < 0:
            break
        before = text[max(end, start - 200) : start].rpartition("\n")[2]
        if "//" in before:  # it stands in a line comment
            kept.append(text[end : start + 2])
            end = start + 2
        else:
            kept += [text[end:start], " " + "\n" * text.count("\n", start, close)]
            end = close + 2
    return "".join([*kept, text[end:]])


def without_line_comments(text: str) -> str:
    """The preprocessor's lines count as comments, unless they define an array. Marks of continuation go too."""
    code = _CONTINUED.sub("", _COMMENTS.sub("", _DEFINED_ARRAY.sub(r"\1 =", text)))
    return _MATLAB_CONTINUED.sub("", code) if code.rstrip().endswith("];") and not _IS_RUST.search(code) else code


def as_assignments(code: str) -> str:
    is_rust = bool(_IS_RUST.search(code))
    code = _ATTRIBUTES.sub(lambda found: " " + "\n" * found[0].count("\n"), code)
    code, blocks = _BLOCK_OPENING.subn(r"\1", _DECLARING_MACRO.sub(r"\1", code))
    for _ in range(min(blocks, limits.NESTING)):
        code = _BLOCK_CLOSING.sub("", code)
    if re.search("[a-df-zA-DF-Z&]", code):  # spares bare numbers two slow searches
        code = _TYPE_WORDS.sub("", _HEAD.sub(_assignment, code))
    if is_rust:
        return _with_repeats_written_out(code)
    if found := _FLAT_REPEAT.search(code):
        raise InputError(f"{found[0]} is two numbers in MATLAB, and one that is repeated in Rust; write them out")
    return code


def _assignment(found: re.Match[str]) -> str:
    head = found["head"]
    if not _KEYWORDS.search(head) or (head.rstrip().endswith(":") and not found[0].endswith("=")):
        return found[0]
    lengths = re.findall(r", ?([0-9]{1,9}) ?>", head) if "array<" in head else []
    sizes = []
    if len(lengths) == head.count("<"):  # std::array<std::array<float, 3>, 2> has 2 rows
        sizes = [f"[{length}]" for length in reversed(lengths)]
    declarator = re.sub(_TEMPLATE, " ", head).replace("::", "_")
    declarator, colon, _ = declarator.partition(":")  # Rust, Swift and TypeScript put the type after the name
    declarator = re.sub(rf"\b{_ELEMENT} ?(?:\[,*\] ?)+", " ", declarator)  # Java puts brackets before it
    if not colon and (sized := re.search(rf"(\w+) ?((?:{_SIZES} ?)+)", declarator)):
        name, sizes = sized[1], [_size(size) for size in re.findall(_SIZES, sized[2])]
    elif names := re.findall(r"\w+", re.sub(rf"\w* ?{_PARENTHESES}", " ", declarator)):
        name = names[-1]
    else:
        return found[0]
    if _KEYWORDS.fullmatch(name) and len(re.findall(r"\w+", head)) > 1:
        return found[0]
    return f"{name}{''.join(sizes)} = " + "\n" * found[0].count("\n")


def _size(brackets: str) -> str:
    """Return a declared size in brackets. A product of numbers is worked out, and any other is left empty."""
    factors = re.sub(r"[()\[\] ]", "", brackets).split("*")
    return f"[{prod(map(int, factors))}]" if all(re.fullmatch("[0-9]{1,9}", factor) for factor in factors) else "[]"


def _with_repeats_written_out(code: str) -> str:
    """Return the text with Rust's [0.5; 3] as [0.5, 0.5, 0.5]."""
    size = len(code)

    def written_out(found: re.Match[str]) -> str:
        nonlocal size
        size += (len(found[1]) + 1) * int(found[2])
        limits.check_size("the text, with its repeats written out,", size, limits.TEXT_BYTES)
        return "[" + ",".join([found[1]] * int(found[2])) + "]"

    for _ in range(limits.DIMENSIONS):
        code, count = _REPEATED.subn(written_out, code)
        if not count:
            break
    if found := re.search(r"\[[^\[\];]{1,80};[^\[\];]{1,80}\]|\]; ?\w{1,80} ?\]", code):
        raise InputError(f"cannot tell how many numbers {found[0]} stands for; write them out")
    return code
