"""Running a part of a partition.

``stopping`` says when a task may stop early, ``lookout`` decides to, and ``gates`` does it.
"""
