"""Handlers."""

from daskmr.serialize.settings.messages import stdout_handlers_to as stdout_handlers_to
