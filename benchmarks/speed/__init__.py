"""Training and prediction speed on Handwritten, beside the paper's fitter and GPyTorch."""
