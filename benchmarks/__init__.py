"""daskmr and its peers, timed as whole processes on seeded inputs."""
