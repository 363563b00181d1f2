"""Running on this machine: in the calling process, or on a pool of workers."""
