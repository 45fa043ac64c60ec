"""Short ways to write a schema."""

from viewfuse.schema.columns.category import Category


def categories(by_position):
    return {position: Category(values=values) for position, values in by_position.items()}
