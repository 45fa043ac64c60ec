"""Trees beside an expert, for the thresholds and interactions that a kernel smooths away."""
