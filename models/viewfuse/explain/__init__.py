"""Say why a model gave a label, by asking its graph about changed copies of the row."""
