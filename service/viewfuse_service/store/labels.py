"""Record, correct and take back labels, and forget rows."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, delete, or_, select, update

from viewfuse.errors import InputError
from viewfuse.schema.numerals import TRUTH_WORDS
from viewfuse.schema.record import Label
from viewfuse.schema.spelling import Spellings
from viewfuse_service.store.database import take_turn
from viewfuse_service.store.schema import CURRENT, NEW_CLASS, key_of, rows

_MOST_NEW_CLASSES = 1000
_MOST_EARLIER = 20
_PLACE = "labels.{}.label"


class GivenLabel(NamedTuple):
    id: object
    label: str | None
    """None takes it back."""
    may_be_new: bool = False
    row: int | None = None
    """A row's own number. Without it, the label is for the row last answered under the id."""
    replaces: str | None = None
    """The label that the row was seen to have. With this or `row`, any other label stays."""


class Outcome(NamedTuple):
    """Of one label. `other` is the label that someone else has given, if that one stays."""

    found: bool
    other: str | None = None


def store_labels(
    connection: Connection,
    model: str,
    classes: Sequence[Label],
    given: Sequence[GivenLabel],
    dry_run: bool = False,
) -> list[Outcome]:
    """Store all of the labels, or none if one is no class."""
    take_turn(connection)
    names = _class_names(given, classes, new_classes(connection, model))
    query = select(*rows.c["number", "id", "superseded", "label", "earlier", "prediction"]).where(
        rows.c.model == model,
        rows.c.id.in_({key_of(own.id) for own in given}),
        or_(CURRENT, rows.c.number.in_({own.row for own in given if own.row is not None})),
    )
    stored = [row._asdict() for row in connection.execute(query.order_by(rows.c.captured_at))]
    places = {(row["id"], row["number"]): row for row in stored}
    places |= {(row["id"], None): row for row in stored if not row["superseded"]}
    known, changes, outcomes = set(map(str, classes)), {}, []
    for own, label in zip(given, names, strict=True):
        if (row := places.get((key_of(own.id), own.row))) is None:
            outcomes.append(Outcome(False))
        elif (own.row, own.replaces) != (None, None) and row["label"] not in (None, own.replaces):
            outcomes.append(Outcome(True, row["label"]))
        else:
            outcomes.append(Outcome(True))
            if label != row["label"]:
                changes[row["number"]] = {"row": row["number"], **_relabel(row, label, known)}
    if changes and not dry_run:
        connection.execute(
            update(rows).where(rows.c.number == bindparam("row")), [*changes.values()]
        )
    return outcomes


def _relabel(row: dict[str, Any], label: str | None, known: set[str]) -> dict[str, Any]:
    """Give `row` the label, and return the values of all columns that change with it."""
    if row["label"] is not None:
        earlier = [*msgspec.json.decode(row["earlier"] or "[]"), row["label"]][-_MOST_EARLIER:]
        row["earlier"] = msgspec.json.encode(earlier).decode()
    row["label"], answer = label, msgspec.json.decode(row["prediction"])
    facts: dict[str, Any] = {
        "labelled_at": time.time(),
        "new_class": label not in known,
        "correct": label == str(answer["label"]),
        "covered": label in [*map(str, answer["prediction_set"])],
    }
    facts = dict.fromkeys(facts) if label is None else facts
    return facts | {"label": label, "earlier": row["earlier"]}


def new_classes(connection: Connection, model: str) -> list[str]:
    """The labels that were no class of the model when they were given."""
    found = select(rows.c.label).where(rows.c.model == model, NEW_CLASS).distinct()
    return list(connection.scalars(found.order_by(rows.c.label).limit(_MOST_NEW_CLASSES)))


def forget(connection: Connection, model: str, row_id: str, number: int | None) -> int:
    """Delete all rows with this id, or just the one with this number. Returns how many went."""
    take_turn(connection)
    gone = delete(rows).where(rows.c.model == model, rows.c.id == key_of(row_id))
    return connection.execute(
        gone if number is None else gone.where(rows.c.number == number)
    ).rowcount


def typed(label: str, classes: Sequence[Label]) -> Label:
    """A stored label as the model's classes are: a boolean, a whole number or a text."""
    if isinstance(classes[0], bool):
        return label == "True"
    return int(label) if isinstance(classes[0], int) and _is_whole(label) else label


def _class_names(
    given: Sequence[GivenLabel], classes: Sequence[Label], new: list[str]
) -> list[str | None]:
    """Each label as its class is spelt, so that "Wren " and "wren" never become two classes."""
    names = list(dict.fromkeys([*map(str, classes), *new]))
    spellings = Spellings(names)
    found: list[str | None] = []
    for index, (_, label, may_be_new, *_) in enumerate(given):
        if label is None:
            found.append(None)
            continue
        text = " ".join(label.split())
        position = max(spellings.find(label), spellings.find(text))
        # Unless the classes are 0 and 1, `true` more likely means "the answer was right" than 1.
        as_number = position >= 0 and TRUTH_WORDS.get(text.lower()) == names[position]
        if as_number and {*map(str, classes)} != {*TRUTH_WORDS.values()}:
            position = -1
        if not 0 <= position < len(classes) and not may_be_new:
            raise InputError(
                "expected a class of the model, got another label. If it is a new class, add "
                '"new_class": true',
                code="unknown_class",
            ).at(row=index, row_name=_PLACE)
        if position < 0:
            _check_new(text, index, classes, len(names) - len(classes))
            position = len(names)
            names.append(text)
            spellings = Spellings(names)
        found.append(names[position])
    return found


def _check_new(text: str, index: int, classes: Sequence[Label], others: int) -> None:
    """Refuse now what `update` could not learn later."""
    if isinstance(classes[0], bool):
        problem = "true or false, as the model's classes are"
    elif isinstance(classes[0], int) and not _is_whole(text):
        problem = "a whole number, as the model's classes are"
    elif not text or not text.isprintable():
        problem = "a name that is not empty, with no control character"
    elif others >= _MOST_NEW_CLASSES:
        problem = f"one of the {_MOST_NEW_CLASSES:,} new classes that the store has already"
    else:
        return
    raise InputError(f"expected {problem}", code="bad_label").at(row=index, row_name=_PLACE)


def _is_whole(text: str) -> bool:
    digits = text.removeprefix("-")
    return digits.isascii() and digits.isdecimal() and len(digits) < 19 and str(int(text)) == text
