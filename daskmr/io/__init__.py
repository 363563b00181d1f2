"""Reading and writing: ``sources`` and ``sinks``, over the bytes of ``files``."""
