"""Keeping to the memory budget: batches and their sizes, blocks, and files to spill to.

Read ``budget`` first, and then ``batches``. A *weight* is an estimate of bytes in memory.
"""
