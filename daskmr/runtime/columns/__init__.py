"""What the operators do with batches of columns. Only a task that has some imports this."""
