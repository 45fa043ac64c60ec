"""From a method's answers to flags, scores and prediction sets."""
