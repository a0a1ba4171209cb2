"""A finding is a level, and a text that says what is wrong and how to mend it."""

FINE, NOTE, FAULT = "ok", "note", "FAULT"
Finding = tuple[str, str]


def problem(what: str, cure: str, level: str = FAULT) -> Finding:
    return level, f"{what}. {cure}"
