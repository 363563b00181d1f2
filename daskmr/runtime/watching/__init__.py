"""Watching a task: its progress (``heartbeat``), its time (``profiling``) and its ``trail``."""
