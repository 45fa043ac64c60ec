"""Which labelled rows stand for ordinary traffic, and how well the model did on them.

Two things make labelled rows stranger than traffic. Flagged rows are always kept, and they are
labelled first. The first is undone by using the random draw alone. The second is undone by
thinning: of the draw's labelled rows, only as many flagged and unflagged ones count as gives the
mix that the draw itself had. The rows with the lowest random numbers count, and those are the ones
that the random order hands out first.
"""

import math
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Integer, and_, cast, false, func, or_, select

from viewfuse_service.store.schema import DRAWN, LABELLED, rows, versions

_LATEST_LABELS = 200


class Quality(NamedTuple):
    rows: int
    accuracy: float
    coverage: float


def ordinary(connection: Connection, model: str, version: str) -> ColumnElement[bool]:
    """The condition on the labelled rows of one version under which they are a fair sample."""
    counted = select(versions.c.drawn_unflagged, versions.c.drawn_flagged)
    counted = counted.where(versions.c.model == model, versions.c.version == version)
    drawn = dict(zip((False, True), connection.execute(counted).first() or (0, 0), strict=True))
    own = and_(rows.c.model == model, rows.c.version == version, LABELLED, DRAWN)
    counts = select(rows.c.flagged, func.count()).where(own).group_by(rows.c.flagged)
    labelled = {False: 0, True: 0} | dict(connection.execute(counts).all())
    # Half a row of slack keeps a kind of which the draw has few from ruling out all the others.
    share = min(
        ((labelled[flag] + 0.5) / total for flag, total in drawn.items() if total), default=0
    )
    kinds: list[ColumnElement[bool]] = [false()]
    for flag, total in drawn.items():
        if count := min(labelled[flag], math.floor(share * total + 0.5)):
            draws = select(rows.c.draw).where(own, rows.c.flagged == flag).order_by(rows.c.draw)
            last = connection.scalar(draws.offset(count - 1).limit(1))
            kinds.append(and_(rows.c.flagged == flag, rows.c.draw <= (last or 0)))
    return and_(own, or_(*kinds))


def measure(connection: Connection, model: str, version: str) -> dict[str, Quality]:
    """The quality on `all` labelled rows of a version, and on the `random_draw` among them."""
    conditions = {
        "all": and_(rows.c.model == model, rows.c.version == version, LABELLED),
        "random_draw": ordinary(connection, model, version),
    }
    means = [func.avg(cast(column, Integer)) for column in (rows.c.correct, rows.c.covered)]
    found = {}
    for name, condition in conditions.items():
        count, *rates = connection.execute(select(func.count(), *means).where(condition)).one()
        found[name] = Quality(count, *(float(rate) if count else math.nan for rate in rates))
    return found


def lately_labelled(connection: Connection, model: str) -> set[str]:
    """The versions that answered the latest labelled rows. Labels often come after an update."""
    latest = select(rows.c.version).where(rows.c.model == model, LABELLED)
    return set(connection.scalars(latest.order_by(rows.c.labelled_at.desc()).limit(_LATEST_LABELS)))
