"""Bringing equal keys together: hashing, buckets, sorted runs, and routing them to tasks."""
