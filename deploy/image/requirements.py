"""Print the requirements in ./pyproject.toml, with those of the extras named as arguments."""

import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
known = project["optional-dependencies"]


def requirements_of(extras: list[str]) -> Iterator[str]:
    for extra in extras:
        if extra not in known:
            sys.exit(f"unknown extra '{extra}': expected any of {', '.join(known)}")
        for requirement in known[extra]:
            # An extra may include others by the project's name, which pip would seek in an index.
            included = re.fullmatch(rf"{project['name']}\[(.+)\]", requirement)
            yield from requirements_of(included[1].split(",")) if included else [requirement]


extras = re.findall(r"[\w-]+", " ".join(sys.argv[1:]))
print(*dict.fromkeys([*project["dependencies"], *requirements_of(extras)]), sep="\n")
