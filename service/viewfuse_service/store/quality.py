"""Which labelled rows stand for ordinary traffic, and how well the model did on them.

Two things make labelled rows stranger than traffic. Flagged rows are always kept, and people label
the strangest first. There are two ways to undo both, and the one that has more rows' worth counts.

- In a period whose kept rows nearly all have labels, nobody chose them. Each row then counts for
  as many as were answered for each one that was kept.
- Elsewhere the random draw is used alone, and is thinned: only as many of its flagged and unflagged
  rows count as gives the mix that the draw itself had. Those with the lowest random numbers count,
  which the random order hands out first.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Integer, and_, cast, false, func, or_, select

from viewfuse_service.store.schema import DRAWN, LABELLED, periods, rows, versions

COMPLETE = 0.9
"""With labels on this share of some rows, the choice of them can do little harm."""
_LATEST_LABELS = 200
_Z = NormalDist().inv_cdf(0.975)


class Quality(NamedTuple):
    rows: int
    accuracy: float
    coverage: float
    accuracy_low: float
    accuracy_high: float
    """With `accuracy_low`, a 95% interval."""


class LabelledSample(NamedTuple):
    """Some labelled rows of one version."""

    condition: ColumnElement[bool]
    counts: dict[bool, int]
    weights: dict[bool, float]
    """Like `counts`, by whether a row is flagged: the answered rows that each stands for."""
    unseen: float = 0.0
    """The share of traffic that no row stands for."""

    @property
    def effective_rows(self) -> float:
        """Kish's (1965): so many rows of equal weight would be as precise."""
        sums = [sum(self.counts[f] * self.weights[f] ** p for f in self.counts) for p in (1, 2)]
        return sums[0] ** 2 / sums[1] if sums[1] else 0


def random_draw(connection: Connection, model: str, version: str) -> LabelledSample:
    counted = select(versions.c.drawn_unflagged, versions.c.drawn_flagged)
    counted = counted.where(versions.c.model == model, versions.c.version == version)
    drawn = dict(zip((False, True), connection.execute(counted).first() or (0, 0), strict=True))
    own = and_(_labelled(model, version), DRAWN)
    # A row that the queue handed out was chosen, unless nearly all of its kind were.
    whole = [f for f, count in _counts(connection, own).items() if count >= COMPLETE * drawn[f]]
    own = and_(own, or_(rows.c.flagged.in_(whole), rows.c.queued.is_not(True)))
    labelled = _counts(connection, own)
    # Half a row of slack keeps a kind of which the draw has few from ruling out all the others.
    share = min(
        ((labelled[flag] + 0.5) / total for flag, total in drawn.items() if total), default=0
    )
    counts = {flag: min(labelled[flag], math.floor(share * n + 0.5)) for flag, n in drawn.items()}
    kinds: list[ColumnElement[bool]] = [false()]
    for flag in filter(counts.get, counts):
        draws = select(rows.c.draw).where(own, rows.c.flagged == flag).order_by(rows.c.draw)
        last = connection.scalar(draws.offset(counts[flag] - 1).limit(1))
        kinds.append(and_(rows.c.flagged == flag, rows.c.draw <= (last or 0)))
    chance = connection.scalar(select(func.min(rows.c.chance)).where(own)) or 1
    return LabelledSample(and_(own, or_(*kinds)), counts, dict.fromkeys(counts, 1 / chance))


def complete_periods(connection: Connection, model: str, version: str) -> LabelledSample | None:
    flagged = func.sum(cast(rows.c.flagged, Integer))
    labelled = (
        select(rows.c.period, flagged.label("flagged"), (func.count() - flagged).label("unflagged"))
        .where(_labelled(model, version))
        .group_by(rows.c.period)
        .subquery()
    )
    complete = select(periods.c.number).join(labelled, labelled.c.period == periods.c.number)
    complete = complete.where(
        periods.c.model == model,
        periods.c.version == version,
        *(labelled.c[kind] >= COMPLETE * periods.c[kind] for kind in ("flagged", "unflagged")),
    )
    sums = func.sum(periods.c.unflagged + periods.c.passed), func.sum(periods.c.flagged)
    totals = connection.execute(complete.with_only_columns(*sums)).one()
    answered = {flag: int(total or 0) for flag, total in zip((False, True), totals, strict=True)}
    condition = and_(_labelled(model, version), rows.c.period.in_(complete))
    counts = _counts(connection, condition)
    unseen = sum(answered[f] for f in counts if not counts[f]) / max(sum(answered.values()), 1)
    if not any(counts.values()) or unseen > 1 - COMPLETE:
        return None
    return LabelledSample(
        condition, counts, {f: answered[f] / max(counts[f], 1) for f in counts}, unseen
    )


def traffic(connection: Connection, model: str, version: str) -> LabelledSample:
    found = random_draw(connection, model, version), complete_periods(connection, model, version)
    return max(filter(None, found), key=lambda sample: round(sample.effective_rows, 6))


def measure(connection: Connection, model: str, version: str) -> dict[str, Quality]:
    """The quality on `all` labelled rows of a version, and as they estimate it for traffic."""
    own = _labelled(model, version)
    every = LabelledSample(own, _counts(connection, own), {False: 1, True: 1})
    samples = {"all": every, "random_draw": traffic(connection, model, version)}
    return {name: _quality(connection, sample) for name, sample in samples.items()}


def lately_labelled(connection: Connection, model: str) -> set[str]:
    """The versions that answered the latest labelled rows. Labels often come after an update."""
    latest = select(rows.c.version).where(rows.c.model == model, LABELLED)
    return set(connection.scalars(latest.order_by(rows.c.labelled_at.desc()).limit(_LATEST_LABELS)))


def _quality(connection: Connection, sample: LabelledSample) -> Quality:
    """The interval is Wilson's, and allows for any accuracy in the traffic that is unseen."""
    sums = [func.sum(cast(column, Integer)) for column in (rows.c.correct, rows.c.covered)]
    query = select(rows.c.flagged, func.count(), *sums).where(sample.condition)
    found = connection.execute(query.group_by(rows.c.flagged)).all()
    if not found:
        return Quality(0, *[math.nan] * 4)
    total, right, covered = (
        sum(sample.weights[row[0]] * row[n] for row in found) for n in (1, 2, 3)
    )
    share, spread = right / total, _Z**2 / max(sample.effective_rows, 1)
    middle, margin = share + spread / 2, math.sqrt(spread * (share * (1 - share) + spread / 4))
    low, high = ((middle + sign * margin) / (1 + spread) * (1 - sample.unseen) for sign in (-1, 1))
    return Quality(sum(row[1] for row in found), share, covered / total, low, high + sample.unseen)


def _labelled(model: str, version: str) -> ColumnElement[bool]:
    return and_(rows.c.model == model, rows.c.version == version, LABELLED)


def _counts(connection: Connection, condition: ColumnElement[bool]) -> dict[bool, int]:
    query = select(rows.c.flagged, func.count()).where(condition).group_by(rows.c.flagged)
    return {False: 0, True: 0} | dict(connection.execute(query).all())
