"""Hadoop streaming programs, run by ``daskmr stream`` and by mrjob's local runner."""
