"""A draft as commented YAML."""

import math
from typing import Any

import yaml

from ctrdist.data.drafting.draft import Draft


def _flow(value: Any) -> str:
    """One line of YAML, in which names stay text whatever they hold."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    return yaml.safe_dump([value], default_flow_style=True, default_style=style, width=math.inf, allow_unicode=True)[
        1:-2
    ]


def draft_as_yaml(draft: Draft, train: str | list[str], output: str) -> str:
    extent = f"{draft.rows:,} rows" if draft.complete else f"the first {draft.rows:,} rows"
    lines = [f"# Drafted by ctrdist init from {extent}. The types are guesses, so look them over.", "data:"]
    for key, value in ({"train": train} | draft.settings).items():
        lines.append(f"  {key}: {_flow(value)}" + (f"  # {draft.reasons[key]}" if key in draft.reasons else ""))
    lines.append("  # A random tenth of the rows is held out for validation, and another for the test.")
    if draft.time_column:
        pattern = next(s.get("format") for s in draft.features.values() if s.get("column") == draft.time_column)
        split = {"time": draft.time_column} | ({"time_format": pattern} if pattern else {})
        lines.append(f"  # To hold out the newest instead, set split: {_flow(split)}")
    lines.append("  features:")
    lines += [
        f"    {_flow(name)}: {_flow(spec if len(spec) > 1 else spec['type'])}" for name, spec in draft.features.items()
    ]
    lines += [f"    # {_flow(name)} is left out; {cause}" for name, cause in draft.left_out.items()]
    if "scale" in draft.settings:
        lines.append("task: grades" if "user" in draft.settings and draft.few_ratings else "task: rating")
    return "\n".join([*lines, "model: {name: deepfm}", f"output: {_flow(output)}", ""])
