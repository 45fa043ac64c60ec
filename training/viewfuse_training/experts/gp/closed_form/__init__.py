"""The default MGP, whose posterior is solved and not trained."""
