"""Parses numbers, dates and labels from text cells."""

import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from choicec.compiler.arrays import Bools, Floats, Ints

MISSING = frozenset({"", "na", "nan", "n/a", "#n/a", "null", "none", ".", "-", "<na>", "nat"})
TRUE_FALSE = {"true": 1.0, "false": 0.0}
YES_NO = TRUE_FALSE | {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}

_GROUP_SEPARATORS = " '\u2019"
_CHARACTER_NORMALIZATION = str.maketrans(
    dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " ")
    | dict.fromkeys("\u200b\ufeff", "")
    | {chr(0xFEE0 + ord(character)): character for character in "0123456789.-"}
)
_WIDE_LETTERS = {0xFEE0 + ord(letter): letter for letter in string.ascii_letters}
_CURRENCY_SIGN = r"(?:US|AU|CA|NZ|HK|MX|NT|[ACRS])?\$|[€£¥₹₩₽₺₪₱₫₴₦฿円元]|zł|Kč"
_CURRENCY_WORD = (
    r"USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|INR|BRL|MXN|ZAR|KRW|HKD|SGD"
    r"|[Kk]r\.?|Rs\.?|[Ee]uros?"
)
"""These need a space before an integer, since `CAD001` is a code."""
_CURRENCY = (
    rf"^([-+(]?)(?:(?:{_CURRENCY_SIGN})\s?|(?:{_CURRENCY_WORD})\s)"
    rf"|\s?(?:{_CURRENCY_SIGN}|{_CURRENCY_WORD})(\)?-?)$"
)
_AFFIXES = ((_CURRENCY, r"\1\2"), (r"^\((.+)\)$|^(.+)-$", r"-\1\2"), (r" ?%$", "e-2"))
_TIME_FORMATS = ("", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%d %B %y")
_MONTH_FORMATS = ("%Y %m", "%YM%m", "%m %Y", "%b %Y", "%B %Y", "%Y %b", "%b %y")
_DATE_WORDS = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|[ap]?m|w"
_UTC_OFFSET = r"(:\d\d(?:\.\d+)?(?: [AP]M)?) ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
_MAX_SHORT_YEAR = 2049
_COMPACT_DATE = r"^((?:19|20)\d\d)(\d\d)(\d\d)$"
_TRAILING_ZEROS = re.compile(r"(-?\d+)(?:\.0+|(\.\d*[1-9])0+)")
_DATE_PATTERN = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?([-/])\d\d?\4\d\d"
    r"|\d\d\.\d\d\.\d\d|\d\d[A-Za-z]{3}\d{4}"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4})([ T]\d.*)?"
)


def normalize_text(text: str) -> str:
    """Return `text` stripped and in NFC, with Unicode spaces and full-width digits converted to
    ASCII.
    """
    return unicodedata.normalize("NFC", text).translate(_CHARACTER_NORMALIZATION).strip()


def parse_numbers(texts: pd.Series[str], decimal: str) -> Floats:
    """Parse `texts` with the decimal mark `decimal`; NaN where a text is not a number."""
    mark, thousands = (
        re.escape(decimal),
        re.escape(("," if decimal == "." else ".") + _GROUP_SEPARATORS),
    )
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    integer_pattern = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+{lakhs})"
    pattern = rf"[-+]?(?:{integer_pattern}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?"
    # Arrow is called directly, since pandas parses each pattern in Python on every call.
    normalized = pc.replace_substring(pa.array(texts).cast(pa.large_string()), "\u2212", "-")
    for affix, replacement in _AFFIXES:
        normalized = pc.replace_substring_regex(normalized, affix, replacement)
    valid = pc.match_substring_regex(normalized, f"^{pattern}$").fill_null(False)
    digits = pc.replace_substring_regex(normalized.filter(valid), f"[{thousands}]", "")
    numbers = np.full(len(texts), np.nan)
    numbers[np.asarray(valid)] = pc.replace_substring(digits, decimal, ".").cast(pa.float64())
    return numbers


def is_date_like(text: str) -> bool:
    return _DATE_PATTERN.fullmatch(text) is not None


def parse_dates(texts: pd.Series[str], day_first: bool) -> Floats:
    """Return days since 1970, or NaN where a text is not a date.

    A UTC offset is dropped, so the result is local time, as for a typed timestamp. Dotted dates
    are day first whatever `day_first` is. A two-digit year is from 1950 to 2049.
    """
    texts = texts.str.replace(_UTC_OFFSET, r"\1", regex=True)
    texts = texts.str.replace(_COMPACT_DATE, r"\1-\2-\3", regex=True)
    iso = texts.where(texts.str.match(r"\d{4}[-/.]\d+[-/.]\d")).str.replace(
        r"^(\d{4})[/.](\d+)[/.]", r"\1-\2-", regex=True
    )
    days = convert_to_days(pd.to_datetime(iso, format="ISO8601", errors="coerce", utc=True))
    order = "%d %m" if day_first else "%m %d"
    dates = (f"{order} %Y", f"{order} %y", "%d.%m.%Y", "%d.%m.%y", *_NAMED_MONTHS, "%d%b%Y")
    return _fill_missing_days(
        days, texts, [date + time for date in dates for time in _TIME_FORMATS]
    )


def parse_periods(texts: pd.Series[str]) -> Floats:
    """Return the first day of each month, quarter or ISO week in `texts`; NaN for other texts."""
    texts = texts.str.upper().str.replace(r"^Q([1-4])[- /]?(\d{4})$", r"\2Q\1", regex=True)
    for quarter in range(4):
        pattern = rf"^(\d{{4}})[- /]?Q{quarter + 1}$"
        texts = texts.str.replace(pattern, rf"\1-{3 * quarter + 1}", regex=True)
    texts = texts.str.replace(r"^(\d{4})[- ]?W(\d\d?)$", r"\1 W\2 1", regex=True)
    return _fill_missing_days(np.full(len(texts), np.nan), texts, [*_MONTH_FORMATS, "%G W%V %u"])


def _fill_missing_days(days: Floats, texts: pd.Series[str], formats: Sequence[str]) -> Floats:
    """Fill the NaNs in `days` from `texts`, by the first of `formats` that matches each."""
    spaced = texts.str.replace(r"[-/]|,\s*", " ", regex=True)
    spaced = spaced.str.replace(r"([A-Za-z])\. ", r"\1 ", regex=True)
    # Each format costs a millisecond, so most labels are ruled out by their letters.
    has_other_letters = (
        texts.str.lower().str.replace(_DATE_WORDS, "", regex=True).str.contains("[a-z]")
    )
    is_candidate = (texts.str.contains(r"\d") & ~has_other_letters).to_numpy(dtype=bool)
    for date_format in formats:
        unparsed = np.isnan(days) & is_candidate
        if not unparsed.any():
            break
        parsed = pd.to_datetime(spaced[unparsed], format=date_format, errors="coerce")
        if "%y" in date_format:  # `strptime` would read 60 as 2060.
            parsed = parsed.mask(
                parsed.dt.year > _MAX_SHORT_YEAR, parsed - pd.DateOffset(years=100)
            )
        days[unparsed] = convert_to_days(parsed)
    return days


def parse_compact_dates(numbers: Floats) -> Floats | None:
    """Return days since 1970 if every non-NaN value in `numbers` is a date such as 20240107."""
    if not len(numbers) or not (np.isnan(numbers[0]) or 19e6 < numbers[0] < 21e6):
        return None
    if not 19e6 < np.fmin.reduce(numbers) <= np.fmax.reduce(numbers) < 21e6:
        return None
    codes, distinct = pd.factorize(numbers)
    texts = pd.Series([f"{number:.12g}" for number in distinct])
    days = convert_to_days(pd.to_datetime(texts, format="%Y%m%d", errors="coerce"))
    return None if np.isnan(days).any() else np.append(days, np.nan)[codes]


def convert_to_days(timestamps: pd.Series[pd.Timestamp]) -> Floats:
    naive = timestamps.dt.tz_localize(None) if timestamps.dt.tz is not None else timestamps
    seconds = naive.astype("datetime64[ms]").to_numpy()
    days: Floats = (seconds - np.datetime64(0, "ms")) / np.timedelta64(1, "D")
    return days


def is_blank(texts: pd.Series[str]) -> Bools:
    return texts.str.lower().isin(MISSING).to_numpy(dtype=bool)


def clear_null_markers(texts: pd.Series[str]) -> pd.Series[str]:
    """Return `texts` with "" for markers such as R's NA, if every other text is a number or date.

    Among words, NA may be a region or a brand. `none` and `-` are labels even among numbers.
    """
    is_marker = texts.str.lower().isin(MISSING - {"", "none", "-"})
    if not is_marker.any():
        return texts
    others = texts[~is_blank(texts)]
    words = others[np.isnan(parse_numbers(others, ".")) & np.isnan(parse_numbers(others, ","))]
    return texts.mask(is_marker, "") if len(others) and all(map(is_date_like, words)) else texts


def find_label_variants(texts: Sequence[str], counts: Ints) -> list[list[str]]:
    """The sets of texts that differ only in case, width, a final full stop or trailing zeros.

    The commonest spelling comes first.
    """
    if len({normalize_label(text) for text in texts}) == len(set(texts)):
        return []
    spellings: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for text, count in zip(texts, counts, strict=True):
        spellings[normalize_label(text)][text] += count
    return [
        sorted(variant_counts, key=lambda text: (-variant_counts[text], text))
        for variant_counts in spellings.values()
        if len(variant_counts) > 1
    ]


def is_same_word(variants: Sequence[str]) -> bool:
    """Whether the spellings look like one word typed several ways, and not like distinct codes."""
    canonical, *others = map(_normalize_spelling, variants)
    is_word = re.search(r"[^\W\d_]{2}|^-?\d+$", canonical) is not None
    return is_word and all(
        t in (canonical, t.lower(), t.upper(), t.title(), t.capitalize()) for t in others
    )


def normalize_label(text: str) -> str:
    """Return the key that `text` shares with its variants in `find_label_variants`."""
    return _normalize_spelling(text).casefold()


def _normalize_spelling(text: str) -> str:
    narrow = text if text.isascii() else text.translate(_WIDE_LETTERS)
    if "." not in narrow:
        return narrow
    if match := _TRAILING_ZEROS.fullmatch(narrow):
        return match[1] + (match[2] or "")
    return narrow[:-1] if narrow[-1] == "." and narrow[-2:-1].isalpha() else narrow
