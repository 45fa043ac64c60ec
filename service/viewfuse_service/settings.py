"""The server's settings. Each is an option of `viewfuse serve` and a VIEWFUSE_* variable."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from viewfuse.errors import SettingsError
from viewfuse.runtime.cuda import GPU_BYTES

MIB = 1 << 20


class ServerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="VIEWFUSE_", frozen=True)

    path: Path
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=0, le=65535)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int | None = Field(None, ge=1, le=1024)
    gpu_bytes: int = Field(GPU_BYTES, ge=MIB)

    api_key: SecretStr | None = None
    api_key_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None

    max_body_bytes: int = Field(32 * MIB, ge=1)
    max_rows: int = Field(4096, ge=1)
    max_batch: int | None = Field(None, ge=1)
    max_connections: int = Field(1024, ge=1)
    queue_rows: int = Field(8192, ge=1)
    queue_bytes: int = Field(64 * MIB, ge=1)

    drift_rows: int = Field(1000, ge=0, le=1_000_000)

    store: SecretStr | None = None
    capture_share: float = Field(0.01, ge=0, le=1)
    store_bytes: int = Field(1024 * MIB, ge=1)
    store_days: float = Field(30, gt=0, le=36500)

    client_timeout: float = Field(30, gt=0, le=86400)
    reload_seconds: float = Field(1, ge=0, le=86400)
    drain_seconds: float = Field(1, ge=0, le=86400)
    access_log: bool = True

    @classmethod
    def from_options(cls, **options: Any) -> "ServerSettings":
        """Settings from the options that are not None, then the environment, then defaults."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            option = "PATH" if name == "path" else "--" + name.replace("_", "-")
            if first["type"] == "missing":
                problem = "expected an artifact, or a folder of artifacts"
            else:
                problem = f"{first['msg']}, got {first['input']!r}"
            raise SettingsError(f"{option} (VIEWFUSE_{name.upper()}): {problem}") from error
