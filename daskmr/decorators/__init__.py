"""The front end in which a job is written with decorators: ``MapReduceTask``."""
