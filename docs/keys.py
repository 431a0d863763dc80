"""Writes keys.md from the schema: python docs/keys.py"""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic_core import to_jsonable_python
from rollyard.algorithms.registry import ALGORITHMS
from rollyard.cluster import Experiment
from rollyard.tracking.settings import section_in
from rollyard.tuning.settings import SearchSettings

PAGE = Path(__file__).with_suffix(".md")
HEAD = "| Key | Default | Meaning |\n|---|---|---|"


def lines(schema, prefix=""):
    schema.model_rebuild()
    for name, field in schema.model_fields.items():
        section, meaning = section_in(field.annotation), " ".join((field.description or "").split())
        if field.is_required() or field.default_factory:
            default = "" if section else "required"
        else:
            default = f"`{json.dumps(to_jsonable_python(field.default))}`".replace('"', "")
        if get_origin(field.annotation) is Literal:
            meaning += f" One of {', '.join(f'`{x}`' for x in get_args(field.annotation))}."
        yield f"| `{prefix}{name}` | {default} | {meaning} |"
        if section and prefix + name not in ("eval.randomize", "policy.critic"):
            entry = ".NAME" if get_origin(field.annotation) is dict else ""
            yield from lines(section, f"{prefix}{name}{entry}.")


def page():
    intro = "Files are YAML 1.2. `docs/keys.py` writes this page from the schema."
    parts = ["# Experiment keys", intro, "\n".join([HEAD, *lines(Experiment)])]
    parts += ["## `search`", "\n".join([HEAD, *lines(SearchSettings, "search.")])]
    tables = {}
    for name, schema in ALGORITHMS.items():
        own = [line for line in lines(schema, "algorithm.") if "`algorithm.name`" not in line]
        parts += [f"## `{name}`", " ".join(schema.__doc__.split())]
        if defaults := json.dumps(schema.experiment_defaults)[1:-1].replace('"', ""):
            parts.append(f"It changes these defaults: `{defaults}`.")
        space = json.dumps(schema.search_space)[1:-1].replace('"', "")
        parts.append(f"A sweep with no space of its own varies `{space}`.")
        # Relatives share most keys, so each lists only how it differs from the nearest one above.
        kin = [other for other in tables if len(set(own) & set(tables[other])) > 2]
        if base := max(kin, key=lambda other: len(set(own) & set(tables[other])), default=None):
            keys = {line.split("`")[1] for line in tables[base]} - {x.split("`")[1] for x in own}
            without = ", ".join(f"`{key.removeprefix('algorithm.')}`" for key in sorted(keys))
            parts.append(f"It has the keys of `{base}`{f' except {without}' if keys else ''}.")
        tables[name] = own
        if shown := [line for line in own if line not in tables.get(base, ())]:
            parts.append("\n".join([HEAD, *shown]))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
