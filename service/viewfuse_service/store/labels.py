"""Record, correct and take back labels, and forget rows."""

import time
from collections.abc import Sequence

import orjson
from sqlalchemy import Connection, bindparam, delete, select, update

from viewfuse.errors import InputError
from viewfuse.schema.numerals import TRUTH_WORDS
from viewfuse.schema.record import Label
from viewfuse.schema.spelling import Spellings
from viewfuse_service.store.database import take_turn
from viewfuse_service.store.schema import NEW_CLASS, key_of, rows

_MOST_NEW_CLASSES = 1000
_PLACE = "labels.{}.label"


GivenLabel = tuple[object, str | None, bool]
"""An id, its label or None to take that back, and whether the label may be a new class."""


def store_labels(
    connection: Connection, model: str, classes: Sequence[Label], given: Sequence[GivenLabel]
) -> set[str]:
    """Store all of the labels, or none if one is no class. Returns the keys that have a row."""
    # Two people who add "Wren" and "wren" at once must see each other's. SQLite has no row locks.
    if connection.dialect.name == "sqlite" or any(may_be_new for *_, may_be_new in given):
        take_turn(connection)
    names = _class_names(given, classes, new_classes(connection, model))
    labels = {key_of(item[0]): name for item, name in zip(given, names, strict=True)}
    # The lock keeps PostgreSQL from evicting a row between the two statements.
    found = select(rows.c.number, rows.c.id, rows.c.label, rows.c.prediction)
    found = found.where(rows.c.model == model, rows.c.id.in_(labels))
    stored = connection.execute(found.order_by(rows.c.number).with_for_update()).all()
    known, changes, now = set(map(str, classes)), [], time.time()
    for row in stored:
        if (label := labels[row.id]) == row.label:
            continue
        answer = orjson.loads(row.prediction)
        facts: dict[str, object] = {
            "labelled_at": now,
            "new_class": label not in known,
            "correct": label == str(answer["label"]),
            "covered": label in [*map(str, answer["prediction_set"])],
        }
        facts = dict.fromkeys(facts) if label is None else facts
        changes.append({"row": row.number, "label": label, **facts})
    if changes:
        connection.execute(update(rows).where(rows.c.number == bindparam("row")), changes)
    return {row.id for row in stored}


def new_classes(connection: Connection, model: str) -> list[str]:
    """The labels that were no class of the model when they were given."""
    found = select(rows.c.label).where(rows.c.model == model, NEW_CLASS).distinct()
    return list(connection.scalars(found.order_by(rows.c.label).limit(_MOST_NEW_CLASSES)))


def forget(connection: Connection, model: str, row_id: str) -> bool:
    gone = delete(rows).where(rows.c.model == model, rows.c.id == key_of(row_id))
    return connection.execute(gone).rowcount > 0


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
    for index, (_, label, may_be_new) in enumerate(given):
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
