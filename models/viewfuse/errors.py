"""Errors that a user can act on. They know nothing of HTTP or exit codes."""


class ViewfuseError(Exception):
    """A fault with a message for people and a stable `code` for programs."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class InputError(ViewfuseError, ValueError):
    """Rows given for prediction do not fit the model."""

    code = "bad_input"


class DataError(ViewfuseError, ValueError):
    """A data file cannot be read, or cannot be trained on."""

    code = "bad_data"


class SettingsError(ViewfuseError, ValueError):
    """An option or a training setting has no valid meaning."""

    code = "bad_settings"


class ArtifactError(ViewfuseError):
    """An artifact is absent, damaged or too new, or cannot be written."""

    code = "bad_artifact"


class DeviceError(ViewfuseError):
    """The device asked for does not work."""

    code = "device_fault"


class TrainingError(ViewfuseError):
    """Training could not reach a usable model."""

    code = "training_failed"


class MissingExtraError(ViewfuseError, ImportError):
    """A feature needs an optional group of dependencies."""

    code = "missing_extra"

    @classmethod
    def for_extra(cls, extra: str, cause: ImportError) -> "MissingExtraError":
        return cls(
            f"this needs the '{extra}' extra ({cause.name} is not installed): "
            f"install viewfuse again with it, such as by pip install '.[{extra}]' in its checkout"
        )
