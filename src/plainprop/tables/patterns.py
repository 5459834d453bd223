"""Every spelling that the reader knows, and the type of a single cell.

Words are English, Chinese and German. The patterns for cells run both in Python and in Polars.
"""

import re
import unicodedata
from functools import lru_cache
from typing import Literal

import polars as pl

CellType = Literal["missing", "number", "quantity", "date", "time", "word"]
"""A quantity is a number with letters after it, such as "12 kg"."""
VALUE_TYPES: tuple[CellType, ...] = ("number", "quantity", "date", "time")

# Missing values. Nobody names a level like the marks, so they are missing in any column.
# The words are missing only among numbers and dates: "NA" may well be North America.
MISSING_MARKS = frozenset(
    {"?", "？", "nan", "NaN", "<NA>", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"}
    | {"#NULL!", "#SPILL!", "#CALC!", "#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "Err:502"}
)
MISSING_WORDS = frozenset(
    {mark.lower() for mark in MISSING_MARKS}
    | {"", "na", "n/a", "n.a.", "nat", "null", "none", "missing", "\\n", "k.a.", "缺失", "缺测"}
    | {"-", "--", "---", "–", "—", "——", "/", ".", "..", "...", "…"}
)

# Spaces, and the plain forms of full-width and typographic characters.
SPACES = " \t\r\n\0\u00a0\u2009\u200b\u202f\u3000\ufeff"
_PLAIN_FORMS = {chr(ord("！") + offset): chr(ord("!") + offset) for offset in range(94)}
_PLAIN_FORMS |= dict(zip("−–。’\u3000\u2009\u202f", "--.' \u00a0\u00a0", strict=True))
_TO_PLAIN_FORMS = str.maketrans(_PLAIN_FORMS)

# Numbers. A plain one is what any program writes and a float holds; zeros in front make a code.
PLAIN_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?$"
_EXPONENT = "(?:[eE][-+]?[0-9]+)?"
_SPACED_GROUPS = "(?:[ \u00a0'][0-9]{3})+"
_WHOLE_WITH_COMMAS = (
    f"(?:[1-9][0-9]{{0,2}}(?:(?:,[0-9]{{2,3}})*,[0-9]{{3}}|{_SPACED_GROUPS})|[0-9]+)"
)
_WHOLE_WITH_POINTS = rf"(?:[1-9][0-9]{{0,2}}(?:(?:\.[0-9]{{3}})+|{_SPACED_GROUPS})|[0-9]+)"
UNSIGNED_NUMBER = {
    ".": rf"(?:{_WHOLE_WITH_COMMAS}(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}",
    ",": f"{_WHOLE_WITH_POINTS}(?:,[0-9]+)?{_EXPONENT}",
}
"""The pattern under each decimal mark, with any thousands marks that fit it."""
_CURRENCY = "(?:(?:US|HK|R)?[$€£¥￥₹₩]|USD|EUR|RMB|CNY|CHF|GBP)"
AMOUNT = re.compile(
    rf"\(?[-+]?(?P<before>{_CURRENCY})?\s?[-+]?(?:{'|'.join(UNSIGNED_NUMBER.values())})-?\s?"
    r"(?P<after>(?:[^\W\d_]|[%‰°℃℉$€£¥\u3380-\u33df])(?:[^\d\s()]|[23](?!\d)){0,11})?\)?"
)
UNIT = re.compile(
    rf"{_CURRENCY}|[%‰°℃℉\u3380-\u33df].*|.+/.+|[kcmµμn]?(?:g|m[23²³]?|[lL]|s)"
    r"|[kMGm]?(?:Pa|Wh?|Hz|V)|[kMGT]B|kN|kJ|mA|h|min|lbs?|oz|ft|mph|rpm|ppm|ppb|bar|psi|dB|kcal|mol"
    r"|[万亿]?[元吨]|[万亿岁克米度秒]|[千毫厘]?[克米升]|公[斤里]|平方?米?|小时|分钟"
)
LAB_NOTE = re.compile(
    r"(?i)未检出|未检测?|未测|痕量|n\.?d\.?|b\.?d\.?l\.?|trace|<\s*lo[dq]|[-+]?inf(?:inity)?"
)
BOUND = re.compile(r"[<>≤≥~≈]=?\s*[-+]?[0-9.,]+.{0,8}")

# Dates and times, in lower case.
_MONTH_NAMES = (
    "jan january januar, feb february februar, mar march mär mrz märz, apr april, may mai, "
    "jun june juni, jul july juli, aug august, sep sept september, oct october okt oktober, "
    "nov november, dec december dez dezember"
)
MONTHS = {
    name: str(number)
    for number, names in enumerate(_MONTH_NAMES.split(","), start=1)
    for name in names.split()
}
QUARTERS = {
    name: str(3 * index + 1)
    for index, numerals in enumerate(("1一", "2二", "3三", "4四"))
    for name in (f"q{index + 1}", *(f"{numeral}季度" for numeral in numerals))
}
"""The first month of each."""
AFTERNOON = ["pm", "下午"]
_MONTH = f"(?:{'|'.join(sorted(MONTHS, key=len, reverse=True))})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?|(?:星期|周)?[一二三四五六日天])"
_DAY = "(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?"
_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_FULL_YEAR = "(?P<year>[12][0-9]{3})"
_CLOCK = (
    r"(?P<half>上午|下午)? ?(?P<hour>[0-9]{1,5}):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9](?:[.,][0-9]+)?))?\s?(?P<noon>[ap]m)?"
)
_AFTER_DATE = (
    rf"(?:[, (]*{_WEEKDAY}\)?)?"
    rf"(?:[t, ]*{_CLOCK} ?(?:z|utc|gmt)?(?:[-+][0-9]{{2}}(?::?[0-9]{{2}})?)?)?"
)
TIME = f"^(?P<minus>-)?{_CLOCK}$"
YEAR_MONTH = re.compile(r"^((?:19|20)[0-9]{2})(?:\.(0?[1-9]|1[0-2])|(0[1-9]|1[0-2])(?:\.0)?)$")
"""2019.10 and 201910, which may as well be numbers."""
DATE_FORMS = {
    name: f"^(?:{_WEEKDAY},? )?{form}{_AFTER_DATE}$"
    for name, form in {
        "2024-01-31": f"{_FULL_YEAR}[-/.年] ?(?P<month>[0-9]{{1,2}})[-/.月] ?{_DAY}[日号]?",
        "2024-01": f"{_FULL_YEAR}[-/年m](?P<month>0?[1-9]|1[0-2])(?:月份?)?",
        "2024q1": f"{_FULL_YEAR}[-/ 年]?第?(?P<month>{'|'.join(QUARTERS)})",
        "q1 2024": f"(?P<month>q[1-4])[-/ ]?{_FULL_YEAR}",
        "01/2024": f"(?P<month>0?[1-9]|1[0-2])[-/]{_FULL_YEAR}",
        "31.01.2024": rf"{_DAY}\. ?(?P<month>[0-9]{{1,2}})\. ?{_FULL_YEAR}",
        "any order": "(?P<a>[0-9]{1,2})[-/.](?P<b>[0-9]{1,2})[-/.](?P<c>[0-9]{4}|[0-9]{2})",
        "31 jan 2024": rf"{_DAY}[-./ ]*(?P<month>{_MONTH})[-.,/ ]*{_YEAR}",
        "jan 31, 2024": rf"(?P<month>{_MONTH})[-./ ]+{_DAY}[-,/ ]+{_YEAR}",
        "jan 2024": rf"(?P<month>{_MONTH})[-./ ]+{_YEAR}",
    }.items()
}
# The forms are slow to compile, and this spares most tables from ever needing them.
_MAY_BE_DATE = re.compile(
    r"(?=.{6,60}$)(?:[0-9]{1,4}[-/年 a-z]|[0-9]+\.(?:[0-9 ]+\.| ?[a-z])|[星周q]"
    f"|mon|tue|wed|thu|fri|sat|sun|{_MONTH})"
)

# The labels of rows and sheets that are not data. A subtotal's label is never a level.
COMMENT = re.compile("#(?![A-Z0-9])|%(?: |$)|//")
NOTE = re.compile(
    r"(?:notes?|sources?|注|备注|说明|(?:数据|资料)?来源)\s*:|[#*`]|\(.* rows?\b.*\)$"
)
SUBTOTAL = r"(?:[合总小共]\s*计|sub-?\s?totals?|grand total)\s*[:：]?"
TOTAL = re.compile("total|sum|gesamt")
SUMMARY = re.compile(
    rf"{SUBTOTAL}|(?:totals?|sum|summe|gesamt|mean|average|avg|mittelwert|median|max|min"
    r"|maximum|minimum|count|std|sd|stdev|汇总|总和|求和|平均[值数]?|均值|最[大小高低]值|标准差|方差)"
    r"\.?\s*(?:\(.*\))?:?"
)
NOTES_SHEET = re.compile("notes?|read ?me|about|info|说明|备注|注释")

# The names of columns.
ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid|no|nr|idx|index_?no|serial|s/n)\.?$|^id[\W_]"
    r"|^(?:#|index|row|row[\W_]?(?:names?|id|num|number)|obs|sample|case|record|number|name"
    r"|(?:sample|case|record|serial|run|patient|customer|user)[\W_]?(?:number|num|id|#))$"
    r"|编号$|序号$|^(?:[学工行]号|样[本品]号?|序列号?|姓名|编码)$)"
    r"|(?:[a-z]|[^\x00-\x7f])I[Dd]$"
)
BLANK_NAME = re.compile(r"column_\d+|Unnamed: \d+|__UNNAMED__\d+|")
DATE_NAME = re.compile(r"(?i)(?:^|(?<!to)[\W_])(?:date|datum)(?:$|[\W_])|日期|^(?:day|时间)$")
MONTH_NAME = re.compile(r"(?i)(?:^|[\W_]|year)(?:month|monat|yyyymm|ym)$|年月|^月份?$")
CALENDAR_NAME = re.compile(
    r"(?i)(?:day|month|hour|minute|second|week|year|dd|mm|hh|hr|yy|[年月日时分秒周]份?)s?"
)

_MAX_VALUE_LENGTH = 400


def normalize_cell(cell: str) -> str:
    """Strip a cell's outer spaces, and replace full-width characters by plain ones."""
    return cell.strip(SPACES).translate(_TO_PLAIN_FORMS)


def normalize_cells(cells: pl.Series) -> pl.Series:
    """Apply `normalize_cell` to a whole column."""
    cells = cells.str.strip_chars(SPACES)
    if cells.str.contains(r"[^\x00-\x7f]").any():
        return cells.str.replace_many(_PLAIN_FORMS)
    return cells


def null_missing(text: pl.Series, words: frozenset[str] = MISSING_WORDS) -> pl.Series:
    """Replace the cells that spell a missing value by null. `words` are in lower case."""
    is_missing = text.str.to_lowercase().is_in(words).fill_null(False)
    return text.set(is_missing, None) if is_missing.any() else text


def is_blank(cells: pl.Series) -> pl.Series:
    """Return a mask of the cells that are null or hold only spaces."""
    if cells.dtype != pl.String:
        return cells.is_null()
    return (cells.str.strip_chars(SPACES) == "").fill_null(True)


def find_rows(columns: list[pl.Series], pattern: str) -> list[int]:
    """Return the rows in which one of these columns is just `pattern`, in any letter case."""
    whole_cell = rf"(?i)^\s*(?:{pattern})\s*$"
    text = [cells for cells in columns if cells.dtype == pl.String]
    return sorted({row for cells in text for row in cells.str.contains(whole_cell).arg_true()})


def tidy_text(text: str) -> str:
    """Return a name or level without stray spaces, and without the quote that guards =1+1."""
    text = unicodedata.normalize("NFC", " ".join(text.strip(SPACES).split()))
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def is_unit(cell: str) -> bool:
    """Return whether a cell fits a row of units: "kg", anything in brackets, or a dash."""
    is_bracketed = re.fullmatch(r"[(\[（].*[)\]）]", cell)
    return bool(is_bracketed or UNIT.fullmatch(cell)) or cell_type(cell) == "missing"


def is_lab_result(cell: str) -> bool:
    """Return whether a cell stands in for a number, as "ND" and "<0.01" do."""
    return bool(LAB_NOTE.fullmatch(cell) or BOUND.fullmatch(cell))


@lru_cache(maxsize=4096)
def cell_type(cell: str) -> CellType:
    """Return what a cell would be taken for on its own."""
    if len(cell) > _MAX_VALUE_LENGTH:
        return "word"
    text = normalize_cell(cell)
    lower = text.lower()
    if lower in MISSING_WORDS:
        return "missing"
    if not re.search(r"\d", text):
        return "word"
    amount = AMOUNT.fullmatch(text)
    if amount and not amount["after"]:
        return "number"
    if _MAY_BE_DATE.match(lower) and any(re.match(form, lower) for form in DATE_FORMS.values()):
        return "date"
    is_year_and_month = re.fullmatch(r"\d{4,}:\d\d", lower)
    if ":" in lower and re.match(TIME, lower) and not is_year_and_month:
        return "time"
    return "quantity" if amount else "word"


def sample_cells(cells: pl.Series, count: int) -> list[str]:
    """Return about `count` of a column's filled cells, evenly spaced."""
    filled = cells.drop_nulls() if cells.has_nulls() else cells
    step = len(filled) // count
    return (filled.gather_every(step) if step > 1 else filled).to_list()
