"""The served models, and the way of a request through one."""
