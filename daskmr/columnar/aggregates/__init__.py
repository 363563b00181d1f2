"""Aggregates in columns.

``folds`` and ``sketches`` work on groups. ``totals`` and ``accumulators`` keep a combining table.
"""
