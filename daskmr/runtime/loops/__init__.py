"""Loops that are generated for the callbacks that stay in Python, when the input is large.

``shapes`` describes the pairs that a callback gives, and writes the code that takes them apart.
``buffering`` holds what that code gives, and ``converting`` turns it into columns.
``splicing`` puts a function's body into a loop over records, once the compiler's ``rewriting`` has
given it quicker calls, and ``running`` makes the batches of a stream with that loop.
"""
