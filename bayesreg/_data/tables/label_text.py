"""One spelling for a label, whichever file or library it came from."""

from __future__ import annotations

import datetime
from typing import Any


def label_text(value: Any) -> str:
    """Workbooks and pandas hold a date as its midnight, where a CSV file has the date alone."""
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else str(value)
