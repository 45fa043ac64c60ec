"""From a flagged row to a better model: the queue, the store and the versions."""
