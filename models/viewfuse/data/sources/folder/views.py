"""Read the views of a folder: one from each table or array, by its name or the model's."""

from dataclasses import replace

from viewfuse.data.apply.header import match_table
from viewfuse.data.dataset import ViewData
from viewfuse.data.infer.kinds import infer_kinds, plan_views
from viewfuse.data.infer.leaks import check_features
from viewfuse.data.matching import match_views, refuse_unknown_views, select_views
from viewfuse.data.messages import counted, listed, shown
from viewfuse.data.names import ID_NAMES, bare
from viewfuse.data.options import Reading
from viewfuse.data.read.detect import stem_of
from viewfuse.data.sources.arrays import views_of_array
from viewfuse.data.sources.folder.listing import FEATURE_LIST
from viewfuse.data.sources.folder.members import (
    Members,
)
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
            table, own_views = (
                members.tables[name],
                [s for s in specs if s.name.startswith(f"{view}.")],
            )
            if not specs:
                plans = plan_views(view, infer_kinds(table, columns[name], reading), table, options)
            elif reading.spec(view) or own_views:
                plans, notes = match_table(table, columns[name], {view: columns[name]}, reading)
                members.notes.extend(notes)
            else:
                plans = {}
            found = {
                own: plan.read(table, options, reading.problems) for own, plan in plans.items()
            }
            for own in () if specs else plans:
                members.notes.extend(check_features(plans[own], found[own], table, reading))
            used |= {name: [c for plan in plans.values() for c in plan.used]} if plans else {}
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
