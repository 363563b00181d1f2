"""Showing what a job does and did: reports, progress bars and the dashboard's page."""
