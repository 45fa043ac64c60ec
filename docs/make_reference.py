"""Write docs/reference.md from the commands, the settings and the public names of python.md."""

import inspect
import json
import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel

from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.main import build_app
from viewfuse_training.settings import Settings

PAGE = Path(__file__).with_name("reference.md")
INTERNAL = {"from_outputs", "predict_batch", "run"}
"""Methods of public classes that only viewfuse's own packages call."""


def commands() -> Iterator[str]:
    reader = typer.Typer(add_completion=False)
    reader.command()(with_read_options(lambda *, read_options: None))
    shared = _options(typer.main.get_command(reader))
    yield "## Commands\n"
    app: Any = typer.main.get_command(build_app())
    for name, command in app.commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        options = _options(command)
        reads = shared.keys() <= options.keys()
        usage = " ".join(["viewfuse", name, *(argument.name.upper() for argument in arguments)])
        link = " It takes the [reader options](#reader-options)." if reads else ""
        yield f"### {name}\n\n`{usage}`: {_one_line(command.help)}{link}\n"
        yield from (line for flag, line in options.items() if not (reads and flag in shared))
        yield ""
    yield "## Reader options\n\n[Your own data](data.md) says when to give them.\n"
    yield from shared.values()


def _options(command: Any) -> dict[str, str]:
    """Each option's line of `--help`, by its flag."""
    options = (p for p in command.params if p.param_type_name == "option")
    records = {p.opts[0]: p.get_help_record(typer.Context(command)) for p in options}
    return {
        flag: f"- `{usage}` {_one_line(text)}".strip() for flag, (usage, text) in records.items()
    }


def settings(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        default, kind = field.get_default(call_default_factory=True), field.annotation
        if isinstance(default, BaseModel):
            yield from settings(type(default), f"{prefix}{name}.")
            continue
        if not field.description:
            raise ValueError(f"the setting '{prefix}{name}' needs a docstring")
        others = [v for v in get_args(kind) if v != default] if get_origin(kind) is Literal else []
        choices = f" Or {' or '.join(f'`{json.dumps(v)}`' for v in others)}." if others else ""
        shown = "" if default is None else f"`{json.dumps(default)}`"
        yield f"| `{prefix}{name}` | {shown} | {_one_line(field.description)}{choices} |"


def python_names() -> Iterator[str]:
    table = PAGE.with_name("python.md").read_text("utf-8").split("## Public names")[1]
    for module, names in re.findall(r"(?m)^\| `([\w.]+)` \|(.*?)\|", table.split("\n## ")[0]):
        for name in re.findall(r"`(\w+)`", names):
            yield from _signatures(f"{module}.{name}", getattr(import_module(module), name))


def _signatures(name: str, thing: Any) -> Iterator[str]:
    if inspect.isclass(thing) and issubclass(thing, Exception):
        yield name
    elif inspect.isclass(thing) or inspect.isfunction(thing):
        yield f"{name}{_parameters(thing)}"
        for method, function in inspect.getmembers(thing, inspect.isroutine):
            public = not method.startswith("_") and method not in INTERNAL
            if public and function.__module__.startswith("viewfuse"):
                wait = "await " if inspect.iscoroutinefunction(function) else ""
                yield f"    {wait}.{method}{_parameters(function)}"
    else:
        yield f"{name} = {thing}"


def _parameters(function: Any) -> inspect.Signature:
    """Without annotations, most of which name internal types."""
    return inspect.Signature(
        [
            p.replace(annotation=p.empty, default=... if is_dataclass(p.default) else p.default)
            for p in inspect.signature(function).parameters.values()
            if p.name != "self"
        ]
    )


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def render() -> str:
    lines = [
        "# Reference\n\n`make reference` writes this page from the code.\n",
        *commands(),
        "\n## Settings\n\nThese are the keys of [`--config`](training.md#settings).\n",
        "| Key | Default | Meaning |\n|---|---|---|",
        *settings(Settings),
        "\n## Python\n\n[Python](python.md) shows how to use these names.\n\n```text",
        *python_names(),
        "```\n",
    ]
    text = re.sub(r"default: \((.*?)\)", r"default: \1", "\n".join(lines))
    return re.sub(r"\n{3,}", "\n\n", text).replace("=Ellipsis", "=...")


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
