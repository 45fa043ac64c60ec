"""The row format of TensorFlow Serving and KServe, under /v1."""
