"""What every layer shares: records, the running task, its metrics, and when keys are equal.

Read ``records`` first.
"""
