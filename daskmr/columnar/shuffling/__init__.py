"""Grouping, ordering and joining pairs in columns, and storing them as blocks."""
