"""Keeping to the memory budget: batches and their sizes, blocks, and files to spill to."""
