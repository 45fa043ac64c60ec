"""Accuracy, calibration and robustness on four public multi-view sets, beside baselines."""
