"""The inputs of a job."""
