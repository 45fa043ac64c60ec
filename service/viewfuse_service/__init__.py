"""viewfuse's HTTP service. `create_app` is its one public name."""

from viewfuse_service.app import create_app

__all__ = ["create_app"]
