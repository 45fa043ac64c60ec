"""Who may call: the API key, and TLS."""

import hashlib
import hmac
import ssl

from viewfuse.errors import SettingsError
from viewfuse_service.settings import ServerSettings

_GUARDED = ("/v1", "/v2", "/metrics")
_OPEN = ("/v2/health/live", "/v2/health/ready")


class ApiKey:
    """Lets every request through when no key is set."""

    def __init__(self, settings: ServerSettings) -> None:
        key = _read_key(settings)
        # Digests have one length, so the comparison does not give away the key's either.
        self._digest = None if key is None else hashlib.sha256(key).digest()

    def allows(self, path: str, headers: dict[bytes, bytes]) -> bool:
        if self._digest is None or not needs_key(path):
            return True
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        matches = hmac.compare_digest(hashlib.sha256(token.strip()).digest(), self._digest)
        return matches and scheme.lower() == b"bearer"


def needs_key(path: str) -> bool:
    return path.startswith(_GUARDED) and not path.startswith(_OPEN)


def tls_context(settings: ServerSettings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.tls_key or settings.tls_client_ca:
            raise SettingsError("--tls-key and --tls-client-ca need --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    files = " and ".join(str(path) for path in (settings.tls_cert, settings.tls_key) if path)
    try:
        # Without a password OpenSSL would wait at the terminal for that of an encrypted key.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if settings.tls_client_ca:
            files = str(settings.tls_client_ca)
            context.load_verify_locations(settings.tls_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        raise SettingsError(
            f"cannot use {files} for TLS: expected PEM certificates and the unencrypted key "
            f"that matches ({error.reason or 'not PEM'})"
        ) from error
    except OSError as error:
        raise SettingsError(f"cannot read {files} for TLS: {error.strerror}") from error
    return context


def _read_key(settings: ServerSettings) -> bytes | None:
    if settings.api_key is not None and settings.api_key_file:
        raise SettingsError("give VIEWFUSE_API_KEY or --api-key-file, not both")
    if settings.api_key is not None:
        key = settings.api_key.get_secret_value().encode(errors="surrogateescape")
    elif settings.api_key_file:
        try:
            key = settings.api_key_file.read_bytes()
        except OSError as error:
            raise SettingsError(
                f"cannot read the API key from {settings.api_key_file}: {error.strerror}"
            ) from error
    else:
        return None
    if len(key.split()) != 1:
        source = settings.api_key_file or "VIEWFUSE_API_KEY"
        raise SettingsError(f"the API key in {source} is empty or has spaces: expected one word")
    return key.strip()
