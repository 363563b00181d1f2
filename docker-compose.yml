# A scheduler and two workers:  docker compose up -d --build
# More workers:                 docker compose up -d --scale worker=4
# docs/cluster.md lists the variables, which can also go in a file named .env.

x-image: &image
  build:
    context: .
    args:
      PYTHON_VERSION: ${PYTHON_VERSION:-3.11}
      EXTRA_PACKAGES: ${EXTRA_PACKAGES:-}
  init: true
  security_opt: ["no-new-privileges:true"]

x-health: &health
  interval: 5s
  timeout: 20s
  retries: 6
  start_period: 30s

x-probe: &probe |
  import http.client, sys
  server = http.client.HTTPConnection(sys.argv[1])
  server.request("GET", "/health")
  sys.exit(server.getresponse().status != 200)

x-data: &data
  type: bind
  source: ${DASKMR_DATA:-./data}
  target: /data

services:
  scheduler:
    <<: *image
    # Docker before 28 lets the host's network reach containers, even through ports published on
    # 127.0.0.1. The preload, here and in the workers, keeps replies from going beyond the host.
    command: >-
      dask scheduler --host scheduler --port 8786 --dashboard-address scheduler:8787
      --preload daskmr.engine.cluster.unrouted --preload daskmr.monitor.preload
    environment:
      DASKMR_TTL: ${DASKMR_TTL:-}
      # Dask's own pages, without its proxy to the workers. The preload adds daskmr's.
      DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES: >-
        ["distributed.http.scheduler.prometheus", "distributed.http.scheduler.info",
        "distributed.http.scheduler.json", "distributed.http.health", "distributed.http.statics"]
    ports:
      # Whoever reaches the scheduler can run code, so only this machine may.
      - 127.0.0.1:${DASKMR_PORT:-8786}:8786
      - 127.0.0.1:${DASKMR_DASHBOARD_PORT:-8787}:8787
    mem_limit: ${DASKMR_SCHEDULER_MEMORY:-2g}
    restart: unless-stopped
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *probe, "scheduler:8787"]

  worker:
    <<: *image
    # Python code runs on one core at a time, so a worker has one thread; scale by workers.
    # The limit is a share of the container's, so that Dask acts before the kernel does.
    command: >-
      dask worker tcp://scheduler:8786 --nworkers 1 --nthreads 1 --memory-limit 0.9
      --no-dashboard --dashboard-address 127.0.0.1:8790
      --preload daskmr.engine.cluster.unrouted --preload-nanny daskmr.engine.cluster.unrouted
    user: ${DASKMR_USER:-daskmr}
    environment:
      DASKMR_TTL: ${DASKMR_TTL:-}
      DASKMR_MOUNT: /data
      # A callback may start processes, as it may on one machine.
      DASK_DISTRIBUTED__WORKER__DAEMON: "False"
    volumes:
      - *data
      - spill:/spill
    scale: 2
    mem_limit: ${DASKMR_WORKER_MEMORY:-2g}
    restart: unless-stopped
    depends_on:
      scheduler:
        condition: service_healthy
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *probe, "127.0.0.1:8790"]

  # For a host with no Python:  docker compose run --rm client daskmr run job.py in.txt -o out/
  client:
    <<: *image
    profiles: [client]
    # It starts as root only to become the owner of the data folder, who then owns the output.
    user: root
    entrypoint:
      - sh
      - -c
      - exec setpriv --reuid "$$(stat -c %u .)" --regid "$$(stat -c %g .)" --clear-groups "$$@"
      - client
    command: daskmr --help
    working_dir: /data
    environment:
      DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
    volumes:
      - *data
      - spill:/spill

volumes:
  spill:
