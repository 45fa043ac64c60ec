"""The artifact format: its manifest, and the folder that holds it."""
