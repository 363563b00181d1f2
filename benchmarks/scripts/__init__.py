"""Job files for the tools that want one. The environment says which job they hold."""
