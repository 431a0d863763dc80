"""The text of `rollyard list`."""

import textwrap
from typing import Any


def describe_catalog(detailed: bool, catalog: dict[str, Any]) -> str:
    """Everything in brief, or the environments' parameters with their parts and values."""
    environments = catalog["environments"]
    if detailed:
        sections = {
            name: {key: _parts(parameter) for key, parameter in parameters.items()}
            for name, parameters in environments.items()
        }
    else:
        sections = {name.capitalize(): entries for name, entries in catalog.items()}
        del sections["Environments"]
        title = "Environments and what `randomize` can vary (`rollyard list ENV` gives values)"
        sections[title] = {name: ", ".join(keys) for name, keys in environments.items()}
    return "\n\n".join(_table(title, entries) for title, entries in sections.items())


def _parts(parameter: dict[str, Any]) -> str:
    values = ", ".join(f"{part}={value:.4g}" for part, value in parameter["nominal"].items())
    return f"{values.removeprefix('all=')} ({parameter['unit']})"


def _table(title: str, entries: dict[str, str]) -> str:
    width = max(map(len, entries)) + 4
    rows = (
        textwrap.fill(
            text, 100, initial_indent=f"  {name}".ljust(width), subsequent_indent=" " * width
        )
        for name, text in entries.items()
    )
    return "\n".join((title, *rows))
