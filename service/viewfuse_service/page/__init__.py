"""The pages for people: `/` to try a model, `/review` to label rows, `/drift` and `/docs`."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from fastapi import FastAPI, Response

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_ALIASES = {
    "index.html": "/",
    "docs.html": "/docs",
    "review.html": "/review",
    "drift.html": "/drift",
}
_FILES = {
    _ALIASES.get(file.name, f"/page/{file.name}"): file
    for file in (files(__name__) / "assets").iterdir()
    if file.name.rpartition(".")[2] in _MEDIA_TYPES
}
_HEADERS = {
    # Names in a model come from users' data. Should one ever reach the page as markup, the
    # browser still runs no script of theirs and contacts no other host.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; media-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_pages(app: FastAPI) -> list[str]:
    """Serve the pages from `app`, which must be made with `docs_url=None`. Gives the paths."""
    for path, file in _FILES.items():
        media_type = _MEDIA_TYPES[file.name.rpartition(".")[2]]
        app.add_api_route(path, _endpoint(file.read_bytes(), media_type), include_in_schema=False)
    return list(_FILES)


def _endpoint(content: bytes, media_type: str) -> Callable[[], Awaitable[Response]]:
    async def page() -> Response:
        return Response(content, media_type=media_type, headers=_HEADERS)

    return page
