"""Load a trained viewfuse artifact and ask it for predictions."""

import os

# onnxruntime reads this once, when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from viewfuse.errors import ViewfuseError
from viewfuse.predictions import Predictions
from viewfuse.predictor import Predictor

__all__ = ["Predictions", "Predictor", "ViewfuseError"]
