"""A workbook's cell as text, with the parts of its number format that change what it means."""

import re
from decimal import Decimal
from functools import cache
from typing import Any

_LITERAL = re.compile(r'"([^"]*)"|\\(.)')
_PADDING_OR_COLOUR = re.compile(r"[_*].|\[[^\]]*\]")


def cell_text(cell: Any) -> str:
    """What a CSV of the workbook would hold, without the format's rounding."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    is_percent, width, unit = _parse_format(cell.number_format or "General")
    if is_percent:
        # In floating point, 0.29 x 100 is not 29.
        return f"{Decimal(f'{value:.15g}').scaleb(2):f}%"
    return f"{str(value).zfill(width)} {unit}".rstrip()


@cache
def _parse_format(number_format: str) -> tuple[bool, int, str]:
    """Whether it shows hundredths as percent, the digits that it pads with zeros, and the unit after the number."""
    section = _PADDING_OR_COLOUR.sub("", number_format.split(";")[0])
    code = _LITERAL.sub("", section).strip()
    ending = re.search(rf"(?:{_LITERAL.pattern}| )*$", section)
    unit = _LITERAL.sub(r"\1\2", ending[0]).strip() if ending else ""
    # After a closing comma the sheet shows thousands, so its unit is not that of the stored number.
    scaled = code.endswith(",")
    return "%" in code, len(code) if set(code) == {"0"} else 0, unit if re.search(r"[\w%]", unit) and not scaled else ""
