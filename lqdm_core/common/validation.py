"""Settings that refuse what they do not know, and say which key it was."""

from pydantic import BaseModel, ConfigDict, ValidationError

UNION_TAGS = ("lqdm", "translab", "trio")  # pydantic puts them among the keys


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def explain(error: ValidationError) -> str:
    """Returns one line that names each offending key."""
    problems = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"] if part not in UNION_TAGS)
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown key '{key}'")
        else:
            problems.append(f"{key}: {problem['msg']}" if key else problem["msg"])
    return "; ".join(problems)
