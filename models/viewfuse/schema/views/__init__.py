"""The kinds of view. docs/extending.md says how to add one."""

from typing import Annotated, get_args

from pydantic import Field

from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.image import ImageView
from viewfuse.schema.views.signal import SignalView
from viewfuse.schema.views.sound import SoundView
from viewfuse.schema.views.text import TextView
from viewfuse.schema.views.vector import VectorView

AnyView = Annotated[
    VectorView | ImageView | TextView | SignalView | SoundView, Field(discriminator="kind")
]
KINDS: dict[str, type[ViewSpec]] = {
    kind.model_fields["kind"].default: kind for kind in get_args(get_args(AnyView)[0])
}
