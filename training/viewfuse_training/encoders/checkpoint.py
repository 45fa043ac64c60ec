"""Find and load a pretrained Hugging Face model, without running any code or pickle of its own."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import nn

from viewfuse.errors import MissingExtraError, SettingsError, ViewfuseError

WEIGHTS = "model.safetensors"
PREPROCESSOR = "preprocessor_config.json"
POOLING = "1_Pooling/config.json"
MOST_PARAMETERS = 450_000_000
"""An ONNX graph holds 2 GB, and a parameter takes four bytes."""

# Views with the same model share one copy of it, in memory and in the graph.
_loaded: WeakValueDictionary[str, nn.Module] = WeakValueDictionary()


class ModelFiles:
    """The files of the model `name`, a Hub id or a folder, as the encoder of `view`.

    A Hub id may end in `@revision`. A `commit` that an earlier load has found overrides that.
    """

    def __init__(self, view: str, name: str, commit: str | None = None) -> None:
        try:
            import transformers
        except ImportError as error:
            raise MissingExtraError.for_extra("encoders", error) from error
        self._transformers: Any = transformers
        self.view, self.name = view, name
        if (name.startswith(".") or Path(name).is_absolute()) and not Path(name).is_dir():
            raise self.refusal("cannot be loaded: there is no such folder")
        self._source, _, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
        self.commit = commit
        self._files: dict[str, Path] = {}
        for role in ("config.json", WEIGHTS, PREPROCESSOR, POOLING):
            with self.loading():
                found = self._find(role, self.commit or revision or None)
            if found:
                self._files[role] = Path(found)
                if not self.commit and not Path(name).is_dir():
                    # The cache has a folder for each commit. The other files must come from it too.
                    self.commit = Path(found).parent.name
            elif role in ("config.json", WEIGHTS):
                raise self.refusal(f"cannot be loaded: no {role} was found")

    def _find(self, role: str, revision: str | None) -> str | None:
        """None only for a file that the model lacks. A Hub that cannot say is an error."""
        from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

        if (folder := Path(self._source)).is_dir():
            return str(folder / role) if (folder / role).is_file() else None
        try:
            return hf_hub_download(self._source, role, revision=revision)
        except errors.LocalEntryNotFoundError as error:
            # A mirror's plain 404 comes this way. The cache remembers an earlier one of the Hub's,
            # and is all that there is if the Hub is set to offline.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            cached = try_to_load_from_cache(self._source, role, revision=revision)
            if status != 404 and cached is None and not constants.HF_HUB_OFFLINE:
                problem = f"cannot be loaded: the Hub gave no answer for {role}, nor is it cached"
                raise self.refusal(problem) from error
        except errors.EntryNotFoundError:
            pass
        return None

    def json(self, role: str) -> dict[str, Any]:
        """The content of a JSON file, or nothing if the model has no such file."""
        with self.loading():
            return dict(json.loads(self._files[role].read_bytes())) if role in self._files else {}

    def digest(self) -> str:
        """One SHA-256 of the files that decide the features."""
        whole = hashlib.sha256()
        for path in self._files.values():
            with self.loading(), path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()

    def tokenizer(self) -> Any:
        with self.loading():
            return self._transformers.AutoTokenizer.from_pretrained(
                self._source, revision=self.commit, trust_remote_code=False
            )

    def network(self, digest: str) -> nn.Module:
        """The frozen network, in eval mode."""
        if (shared := _loaded.get(digest)) is not None:
            return shared
        with self.loading(), torch.random.fork_rng(devices=[]):
            network, report = self._transformers.AutoModel.from_pretrained(
                self._source,
                revision=self.commit,
                use_safetensors=True,
                trust_remote_code=False,
                attn_implementation="eager",  # Plain operators, which export with their mask.
                output_loading_info=True,
            )
        # transformers fills in absent weights at random. The pooler's output is never read.
        absent = sorted(key for key in report["missing_keys"] if "pooler" not in key)
        if absent:
            raise self.refusal(f"has no weights for {absent[0]}")
        if network.num_parameters() > MOST_PARAMETERS:
            raise self.refusal(
                f"has {network.num_parameters():,} parameters, and {MOST_PARAMETERS:,} fit a graph"
            )
        _loaded[digest] = network.float().eval().requires_grad_(False)
        return network

    def refusal(self, problem: str) -> SettingsError:
        return SettingsError(f"view '{self.view}': the encoder '{self.name}' {problem}")

    @contextmanager
    def loading(self, problem: str = "cannot be loaded") -> Iterator[None]:
        """Keep transformers' bars and reports off the terminal, and name the view in its errors."""
        logging = self._transformers.logging
        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        except ViewfuseError:
            raise
        except Exception as error:  # Each architecture and file format has its own classes.
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise self.refusal(f"{problem}: {reason}") from error
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()
