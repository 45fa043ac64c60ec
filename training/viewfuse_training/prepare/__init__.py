"""From a source of rows to the tensors that a method trains on."""
