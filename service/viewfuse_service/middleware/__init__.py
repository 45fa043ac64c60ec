"""Pure ASGI middleware. A request passes `observe`, `auth`, `limits` and then `predict`."""
