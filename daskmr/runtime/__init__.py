"""What happens inside one task: a partition comes in and blocks go out. Nothing here knows Dask."""
