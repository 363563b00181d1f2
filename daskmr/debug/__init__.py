"""Finding what is wrong with a job: ``check``, traces, and replaying a failure."""
