"""The routes of the store. They exist without one too, in order to say what is missing."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, StrictBool, StrictInt, StrictStr, ValidationError

from viewfuse.data.apply.records import read_id
from viewfuse.errors import InputError
from viewfuse.schema.record import Label
from viewfuse_service.errors import RequestError, from_pydantic
from viewfuse_service.inference.service import Service
from viewfuse_service.openapi import body_of, errors
from viewfuse_service.v1.schemas import Instance, Number, Prediction, Schema

if TYPE_CHECKING:
    from viewfuse_service.store.store import Store

MOST_LABELS = 1000
MOST_ROWS = 500
_MOST_BYTES = 1 << 20
"""Feedback is parsed on the event loop."""

Id = StrictInt | Number | StrictStr
_NEW_CLASS = "Allows a label that is no class of the model."
_LONGEST_LABEL = 200
_EXPECTED = {
    "id": "a string or a finite number",
    "label": f"a string of at most {_LONGEST_LABEL} characters, a finite number, or null",
}
_RowNumber = Annotated[StrictInt, Field(ge=0, lt=2**63)]
_Name = Annotated[StrictStr, Field(max_length=_LONGEST_LABEL)]


class RowLabel(Schema):
    id: Id
    label: StrictInt | Number | StrictBool | _Name | None
    """The true class. Null takes a label back."""
    new_class: StrictBool = Field(False, description=_NEW_CLASS)
    row: _RowNumber | None = None
    """A listed row's number. Without it, the label is for the row last answered under the id."""
    replaces: StrictInt | Number | StrictBool | _Name | None = None
    """The label that the row was seen to have. With this or `row`, any other label stays."""


class FeedbackRequest(Schema):
    labels: list[RowLabel] = Field(max_length=MOST_LABELS)
    new_class: StrictBool = Field(False, description=f"{_NEW_CLASS} It holds for every label.")
    dry_run: StrictBool = False
    """Answer as if the labels were stored, and store none."""


class Conflict(Schema):
    id: Id
    label: Label
    """What someone else has given meanwhile."""


class FeedbackResponse(Schema):
    stored: int
    unknown: list[Id]
    """The ids of which the store has no row. Their labels are not kept."""
    conflicts: list[Conflict] | None = None


class StoredRow(Schema):
    id: Id
    instance: Instance
    prediction: Prediction
    version: str
    """The version that answered."""
    time: str
    chance: float
    """The chance that this row had of being kept."""
    label: Label | None
    row: int
    """Its own number, since rows may share an id."""
    earlier_labels: list[Label]


class RowPage(Schema):
    rows: list[StoredRow]
    next: str | None
    """Send it as `next` to get the following page. It is null on the last."""
    new_classes: list[Label]
    """The labels given so far that are no class of the model."""
    remaining: int
    """The unlabelled rows, counted up to 10,000."""


class Deleted(BaseModel):
    deleted: int


def store_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Labels"], responses=errors(400, 401, 403, 404, 503))

    def store() -> "Store":
        if service.store is None:
            text = "this server keeps no rows: start it with --store, as in sqlite:///rows.db"
            raise RequestError(text, code="no_store")
        return service.store

    @router.post(
        "/v1/models/{name}:feedback",
        summary="Label stored rows",
        responses=errors(413, 422),
        openapi_extra=body_of(FeedbackRequest),
        response_model_exclude_none=True,
    )
    async def feedback(name: str, request: Request) -> FeedbackResponse:
        """It answers once the labels are on disk. A later label replaces an earlier one."""
        classes, found = service.find(name).predictor.classes, store()
        given = _parse(await request.body())
        from viewfuse_service.store.labels import GivenLabel, typed

        labels = [
            GivenLabel(
                read_id(own.id),
                _as_label(own.label),
                own.new_class or given.new_class,
                own.row,
                _as_label(own.replaces),
            )
            for own in given.labels
        ]
        outcomes = list(
            zip(given.labels, await found.label(name, classes, labels, given.dry_run), strict=True)
        )
        unknown = [own.id for own, outcome in outcomes if not outcome.found]
        conflicts = [
            Conflict(id=own.id, label=typed(other, classes))
            for own, (_, other) in outcomes
            if other
        ]
        stored = len(labels) - len(unknown) - len(conflicts)
        return FeedbackResponse(stored=stored, unknown=unknown, conflicts=conflicts or None)

    @router.get("/v1/models/{name}/rows", summary="List stored rows", response_model=RowPage)
    async def list_rows(
        name: str,
        state: Literal["unlabelled", "labelled"] = "unlabelled",
        order: Literal["useful", "random"] = "useful",
        limit: Annotated[int, Query(ge=1, le=MOST_ROWS)] = 50,
        cursor: Annotated[str | None, Query(alias="next")] = None,
        reviewer: Annotated[str | None, Query(pattern=r"^[A-Za-z0-9_.@-]{1,100}$")] = None,
        id: str | None = None,
        label: Annotated[str | None, Query(pattern=r"^[^\x00]*$")] = None,
    ) -> Any:
        """Unlabelled rows with the most useful first, or labelled ones with the latest first.

        `order=random` lists the unlabelled rows of the random draw instead. The rows that a
        `reviewer` gets are kept from other reviewers for five minutes. `id` and `label` narrow a
        listing of labelled rows.
        """
        classes = service.find(name).predictor.classes
        page = await store().page(name, classes, state, order, limit, cursor, reviewer, id, label)
        return Response(page, media_type="application/json", headers={"Cache-Control": "no-store"})

    @router.delete("/v1/models/{name}/rows/{id:path}", summary="Forget a row")
    async def forget(
        name: str, id: str, row: Annotated[int | None, Query(ge=0, lt=2**63)] = None
    ) -> Deleted:
        """All rows with this id go, or just `row`, with their labels. The model may be gone."""
        if not (gone := name.isprintable() and await store().forget(name, id, row)):
            raise RequestError("the store has no row with this id", code="unknown_row")
        return Deleted(deleted=gone)

    return router


def _parse(body: bytes) -> FeedbackRequest:
    too_many = f"expected at most {MOST_LABELS:,} labels in {_MOST_BYTES:,} bytes: split them"
    if len(body) > _MOST_BYTES:
        raise RequestError(too_many, code="too_large")
    try:
        return FeedbackRequest.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "too_long":
            raise RequestError(too_many, code="too_many_rows") from None
        match first["loc"]:
            case ("labels", index, str(key), _) if (
                key in _EXPECTED
            ):  # pydantic would ask for its first type alone.
                fault = InputError(f"expected {_EXPECTED[key]}", code="wrong_type")
                raise fault.at(row=index, row_name=f"labels.{{}}.{key}") from None
        raise from_pydantic(error, "request") from None


def _as_label(value: float | str | None) -> str | None:
    """pandas turns the class 7 into 7.0 where another label is missing."""
    whole = isinstance(value, float) and value.is_integer()
    return None if value is None else str(int(value) if whole else value)
