"""A user's own FastAPI app, with viewfuse mounted in it, for uvicorn to serve."""

from fastapi import FastAPI, Response

from viewfuse_service import create_app


def mounted():
    inner, app = create_app(max_rows=3), FastAPI()
    app.mount("/ml", inner)

    @inner.middleware("http")
    async def deny(request, call_next):
        return Response(status_code=403) if "deny" in request.headers else await call_next(request)

    @app.get("/own")
    def own():
        return "mine"

    return app
