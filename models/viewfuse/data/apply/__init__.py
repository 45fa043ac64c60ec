"""From rows and a schema to a `Batch`. Files, frames, requests and pastes all end here."""
