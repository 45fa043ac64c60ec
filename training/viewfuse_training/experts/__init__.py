"""The families of experts, and the one step that puts any of them under the fusion."""
