"""Read the views of a folder: one from each table or array, by its name or the model's."""

from dataclasses import replace

from viewfuse.data.columns.kinds import ViewColumns, feature_name, plan_for_model, plan_views
from viewfuse.data.dataset import ViewData
from viewfuse.data.layouts.arrays import views_of_array
from viewfuse.data.layouts.folder.listing import FEATURE_LIST
from viewfuse.data.layouts.folder.members import (
    Members,
)
from viewfuse.data.matching import match_names, match_views, refuse_unknown_views, select_views
from viewfuse.data.messages import counted, listed, shown
from viewfuse.data.names import ID_NAMES, bare
from viewfuse.data.options import Reading
from viewfuse.data.read.detect import stem_of
from viewfuse.data.table import Table
from viewfuse.errors import DataError
from viewfuse.schema.spelling import fold


def read_views(
    members: Members, reading: Reading
) -> tuple[dict[str, tuple[str, ViewData]], dict[str, list[str]]]:
    """Each view's file and rows, and the columns that each table gave."""
    folder, options, specs, columns = members.folder, reading.options, reading.views, {}
    for name in members.tables:
        if name not in members.annotations and bare(name) not in ID_NAMES:
            columns[name] = members.unindexed(name, options.numeric)
    names = [name for name in members.places if name in members.arrays or columns.get(name)]
    views, used = dict[str, tuple[str, ViewData]](), dict[str, list[str]]()
    chosen = select_views(names, options, folder)
    for view, name in chosen.items():
        if name in members.arrays:
            found = views_of_array(
                view, members.arrays[name], members.places[name], reading, folder
            )
        else:
            plans = _plan_table(view, members.tables[name], columns[name], reading)
            found = {own: plan.read(members.tables[name], options) for own, plan in plans.items()}
            for own in () if specs else plans:
                members.notes.extend(plans[own].check(found[own], members.tables[name], options))
            used |= {name: [c for plan in plans.values() for c in plan.columns]} if plans else {}
        views |= {own: (name, values) for own, values in found.items()}
    if others := [name for name in names if name not in chosen.values()]:
        members.notes.append(f"{folder}: left out {listed(others)}, which no --view names")
    if specs:
        known = match_views(list(views), specs)
        extra = [name for name in chosen.values() if not any(views[v][0] == name for v in known)]
        if len(known) < len(specs) and not options.view:
            strangers = [name for name in extra if name != members.label_table]
            refuse_unknown_views(strangers, {}, specs, str(folder))
        members.notes.extend(
            [f"left out {listed(extra)}: the model has no such view"] if extra else []
        )
        views = {own: views[view] for view, own in known.items()}
    if not views:
        raise DataError(f"{folder} has no table of features", code="no_views")
    return {
        view: (name, _named(members, views, view, reading)) for view, (name, _) in views.items()
    }, used


def _named(
    members: Members, views: dict[str, tuple[str, ViewData]], view: str, reading: Reading
) -> ViewData:
    """A view with no header, under the names that its file or a list beside it gives."""
    name, values = views[view]
    if values.kind != "vector" or (name not in members.arrays and members.tables[name].named):
        return values
    features, width = members.features.get(name), values.values.shape[1]
    alone = sum(other.values.shape[1:] == (width,) for _, other in views.values()) == 1
    for path, names in members.lists.items():
        owner = FEATURE_LIST.fullmatch(stem_of(path))
        fits = owner and (fold(owner["view"]) == fold(name) if owner["view"] else alone)
        if features is None and fits and len(names) == width:
            features = names
            members.notes.append(f"took the names of the features of {shown(view)} from {path}")
    spec = reading.spec(view)
    if features and spec and spec.features and width > spec.width:
        extra = counted(width - spec.width, "feature")
        members.notes.append(f"left out {extra} of {shown(view)} that the model has not")
    return replace(values, features=features or values.features)


def _plan_table(
    view: str, table: Table, columns: list[str], reading: Reading
) -> dict[str, ViewColumns]:
    plans = {} if reading.views else plan_views(view, columns, table, reading)
    # Text and images beside other columns were trained as views of their own.
    specs = [spec for spec in reading.views if feature_name(view, spec.name) != spec.name]
    found = match_names([feature_name(view, spec.name) for spec in specs], columns)
    for spec, position in zip(specs, found, strict=True):
        if position is not None:
            plans[spec.name] = plan_for_model(spec, [columns[position]], table)
    rest = [column for position, column in enumerate(columns) if position not in found]
    whole = reading.spec(view)
    if whole is not None and rest:
        plans[whole.name] = plan_for_model(whole, rest, table)
    return plans
