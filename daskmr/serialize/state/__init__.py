"""Shared state: what happens when a callback changes a variable that it has captured.

Each worker has its own copy of such a variable, so the answer could depend on how the input is
split. daskmr does not predict that from the code. It observes it:

1. A task lists the variables that its copy of the callbacks can reach (``variables``), and takes
   a fingerprint of each. It compares them after its first record, then ever more rarely, and at
   its end (``observing``). If no task changes any, every task has seen what one process would have.
2. A task that sees a change starts again, with a guess at how the variable is used, and a guard
   that holds the callbacks to that guess. A memo or a lazily loaded value must give the same pairs
   whether it is full or empty (``caches``). A collector must never be read (``guards``).
3. The driver compares what the tasks found (``ledger``), since one task may read what only another
   has changed. A stage in which some task lacked a guard runs again with it.

A change that fits no guess raises ``NeedsOneProcess``, and the engine starts the job again in the
driver. Random generators are the one exception: each task gets its own stream (``generators``).
"""
