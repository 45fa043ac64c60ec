"""The MGP as its paper trains it."""
