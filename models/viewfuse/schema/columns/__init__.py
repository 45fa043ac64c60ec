"""The kinds of column. Each turns a cell into the one number that the graph takes for it."""

from typing import Annotated

from pydantic import Field

from viewfuse.schema.columns.category import Category
from viewfuse.schema.columns.date import Date
from viewfuse.schema.columns.duration import Duration
from viewfuse.schema.columns.number import Number

AnyColumn = Annotated[Number | Category | Date | Duration, Field(discriminator="kind")]
