"""Reducers that several tests share."""


def total(key, values):
    yield key, sum(values)


def largest(key, values):
    yield key, max(values)


def listed(key, values):
    yield key, list(values)


def least(key, values):
    yield key, min(values)


def size(key, values):
    yield key, len(values)
