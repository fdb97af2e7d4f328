"""The public surface, as the reference page. Run this file to write the page again."""

import dataclasses
import inspect
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from ncekit import cli

PAGE = Path(__file__).parents[1] / "docs/reference.md"
MODULES = ["ncekit", "ncekit.families", "ncekit.losses", "ncekit.nn", "ncekit.sb3"]
RESULTS = [
    "labelling.label:LabelResult",
    "events.count:CountResult",
    "events.count:Total",
    "labelling.probe:ProbeResult",
    "labelling.classifier:Classifier",
    "encoders.transformer:Classic",
    "labelling.classifier:Event",
    "encoders.stream:Stream",
    "data.findings:Inspection",
    "data.findings:FileFindings",
    "data.findings:ColumnFindings",
    "data.findings:LabelFindings",
    "outputs.verdict:Verdict",
    "outputs.verdict:Check",
    "encoders.passes:Written",
    "monitoring.scoring:SurpriseScores",
    "monitoring.alarms:Alarm",
    "monitoring.baselines:EventScores",
    "encoders.export:Exported",
    "nce.result:EstimateResult",
    "nce.hypotheses:Significance",
    "nce.information.measure:InformationResult",
    "nce.information.measure:ColumnRanking",
    "nce.information.measure:ColumnInformation",
]
OPENING = """# Reference

Every command, flag, name and argument that is kept from one release to the next. **All else is
private**, whatever it is called: import only from these five modules.
`--help` and Python's `help` say more about each.
"""


def page():
    lines = [OPENING, "## Commands", "", *commands(cli.build(), "ncekit"), ""]
    for name in MODULES:
        lines += [f"## `{name}`", ""]
        for key in (module := import_module(name)).__all__:
            lines += entry(key, getattr(module, key), made=True)
        lines.append("")
    lines += [
        "## Results",
        "",
        "Calls give these. Their members are kept, and their classes may move.",
        "",
    ]
    for name in RESULTS:
        lines += entry(name.partition(":")[2], resolve_name(f"ncekit.{name}"), made=False)
    return "\n".join([*lines, ""])


def commands(app, prefix):
    names = [name for name in app if not name.startswith("-")]
    for name in names:
        if (own := app[name]).default_command is None:
            yield from commands(own, f"{prefix} {name}")
            continue
        arguments = [x for x in own.assemble_argument_collection() if not x.children]
        yield f"- **`{prefix} {name}`**: {summary(own.default_command)}  "
        yield "  " + " ".join(map(flag, arguments))


def flag(argument):
    if argument.is_positional_only():
        return f"`{argument.name.upper()}`"
    names = "/".join(x for x in argument.names if x not in argument.negatives)
    default, choices = argument.field_info.default, argument.get_choices()
    value = "" if argument.required or default is None or default is False else f"={default}"
    return f"`{names}{value}{' (' + ', '.join(choices) + ')' if choices else ''}`"


def entry(name, thing, made):
    takes = made and not (inspect.isclass(thing) and issubclass(thing, Exception))
    lines = [f"- **`{name}`**" + (f"`{signature(thing)}`" if takes else "") + said(thing)]
    if not inspect.isclass(thing):
        return lines
    if not made and dataclasses.is_dataclass(thing):
        lines.append("  - " + ", ".join(f"`{x.name}`" for x in dataclasses.fields(thing)))
    members = {}
    for parent in reversed(thing.__mro__):
        members |= vars(parent) if parent.__module__.startswith("ncekit") else {}
    for key, member in sorted(members.items()):
        if not key.startswith("_") and isinstance(member, property):
            lines.append(f"  - `{key}`{said(member)}")
        elif not key.startswith("_") and inspect.isfunction(member):
            lines.append(f"  - `{key}{signature(member)}`{said(member)}")
    return lines


def signature(thing):
    given = inspect.signature(thing).parameters
    bare = [x.replace(annotation=x.empty) for name, x in given.items() if name != "self"]
    return str(inspect.Signature(bare))


def summary(thing):
    return " ".join((thing.__doc__ or "").split("\n\n")[0].split())


def said(thing):
    """A dataclass with no docstring gets its signature as one."""
    text = summary(thing)
    return (
        f": {text}" if text and not text.startswith(f"{getattr(thing, '__name__', '?')}(") else ""
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
