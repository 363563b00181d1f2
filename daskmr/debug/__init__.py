"""Finding what is wrong with a job. Each module stands alone.

``checking`` is ``Job.check``, ``tracing`` is ``trace=``, ``replay`` is ``JobError.replay``, and
``exits`` is how a command shows a failure.
"""
