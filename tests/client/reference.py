"""Writes docs/sdk.md from the SDK's signatures and docstrings: python -m tests.client.reference"""

import inspect
import re
import textwrap
from annotationlib import Format

import privsurv
from tests.support import ROOT

PAGE_PATH = ROOT / "docs" / "sdk.md"
INTRODUCTION = """# SDK reference

```python
import privsurv

study = privsurv.Client().study("lung")
study.curves(by="sex").plot(time_unit="years").savefig("survival.pdf")
```

This page is generated from the docstrings by `python -m tests.client.reference`; your editor also
shows each keyword's type. A query accepts a single value wherever it accepts a list.
`privsurv.__version__` is the version.
"""
PUBLIC = {name: getattr(privsurv, name) for name in privsurv.__all__ if name != "__version__"}
RESULTS = privsurv.Curves, privsurv.Cox, privsurv.Logrank, privsurv.Summary
TRUSTEE_FUNCTIONS = "init_trustee", "back_up_trustee", "restore_trustee"
HEADINGS = dict.fromkeys(TRUSTEE_FUNCTIONS, "Trustees")
HEADINGS |= {"Client": "Client", "Study": "Study", "plan": "Planning"} | dict.fromkeys(
    ["simulate", "Simulation", "Evaluation"], "Simulation"
)


def list_public_methods(cls):
    """Return the public methods that the SDK defines for `cls`, in source order."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("privsurv.")
        for name, member in vars(base).items()
        if inspect.isfunction(member) and not name.startswith(("_", "model_"))
    }


def list_documented_callables():
    """Return every callable that the page documents, by its heading."""
    callables = {"Client": privsurv.Client}
    for cls in (privsurv.Client, privsurv.Study):
        callables |= {
            f"{cls.__name__}.{name}": method for name, method in list_public_methods(cls).items()
        }
    shared = {name: method for cls in RESULTS for name, method in list_public_methods(cls).items()}
    for name, method in shared.items():
        owners = [cls.__name__ for cls in RESULTS if name in list_public_methods(cls)]
        is_common = len(owners) == len(RESULTS)
        callables[f"result.{name}" if is_common else ", ".join(f"{o}.{name}" for o in owners)] = (
            method
        )
    return callables | {
        **{name: PUBLIC[name] for name in TRUSTEE_FUNCTIONS},
        "plan": privsurv.plan,
        "simulate": privsurv.simulate,
        "Simulation.evaluate": privsurv.Simulation.evaluate,
        "Evaluation.plot": privsurv.Evaluation.plot,
    }


def get_signature(function):
    """Names that are imported only for type checking become forward references."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def list_parameters(function):
    return [p for p in get_signature(function).parameters.values() if p.name != "self"]


def parse_docstring(function):
    """Return a docstring's summary, and the description of each argument."""
    text, _, arguments_text = inspect.getdoc(function).partition("\n\nArgs:\n")
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", arguments_text, re.MULTILINE)
    return " ".join(text.split()), {
        name: " ".join(description.split()) for name, description in entries
    }


def render_section(name, function):
    text, descriptions = parse_docstring(function)
    return_type = get_signature(function).return_annotation
    return_type = re.sub(r"(\w+\.)+|'", "", inspect.formatannotation(return_type))
    arrow = "" if return_type in ("None", "_empty") else f" → `{return_type}`"
    lines = [textwrap.fill(f"**`{name}`**{arrow}. {text}", 100, break_on_hyphens=False), ""]
    if descriptions:
        lines += ["| Argument | Meaning |", "|---|---|"]
        for p in list_parameters(function):
            default = "" if p.default in (p.empty, None, (), False) else f"={p.default!r}"
            lines.append(f"| `{p.name}{default}` | {descriptions[p.name]} |")
        lines.append("")
    return "\n".join(lines)


def render_page():
    parts, previous_heading = [INTRODUCTION], None
    for name, function in list_documented_callables().items():
        owner = name.partition(".")[0]
        heading = HEADINGS.get(owner, "Results")
        parts += [f"## {heading}\n"] * (heading != previous_heading) + [
            render_section(name, function)
        ]
        previous_heading = heading
    classes = {name: cls for name, cls in PUBLIC.items() if inspect.isclass(cls)}
    errors = [name for name, cls in classes.items() if issubclass(cls, Exception)]
    rows = "".join(f"| `{name}` | {parse_docstring(PUBLIC[name])[0]} |\n" for name in errors)
    types = ", ".join(f"`{name}`" for name in classes if name not in [*errors, "Client", "Study"])
    return "\n".join(
        [
            *parts,
            f"## Errors\n\n| Error | Meaning |\n|---|---|\n{rows}",
            "## Types\n",
            textwrap.fill(f"Every return type is exported by `privsurv`: {types}.", 100) + "\n",
        ]
    )


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
