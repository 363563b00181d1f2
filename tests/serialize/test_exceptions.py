"""The user's exception reaches the driver with those that led to it."""

import pytest

from daskmr import Job, JobError


def cause_of(mapper, **where):
    with pytest.raises(JobError) as caught:
        Job().map(mapper).run([1], **where)
    return caught.value.__cause__


def test_an_exception_that_is_its_own_cause_arrives():
    def mapper(key, value):
        try:
            yield key, value / 0
        except ZeroDivisionError as error:
            raise error from error

    assert type(cause_of(mapper, workers=2)) is ZeroDivisionError


def test_the_exception_that_was_being_handled_arrives_too(where):
    def mapper(key, value):
        try:
            yield key, {}[value]
        except KeyError:
            yield key, value / 0

    error = cause_of(mapper, **where)
    assert error.__cause__ is None and not error.__suppress_context__
    assert type(error.__context__) is KeyError and error.__context__.__traceback__
