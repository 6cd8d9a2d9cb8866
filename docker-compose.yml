# A cluster on one machine. docs/howto/production.md says how to start it.
name: rowcall

x-rowcall: &rowcall
  build:
    context: .
    args:
      EXTRAS: ${ROWCALL_EXTRAS:-} # `local` for embedded models, or `all`
  user: ${ROWCALL_USER:-1000:1000} # who owns the jobs folder
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  stop_grace_period: 830s # for the requests in flight, at a thinking model's default deadline
  volumes: ["${ROWCALL_JOBS:-./jobs}:/jobs"]
  environment:
    ROWCALL_BROKER: redis://:${REDIS_PASSWORD:?Put one of letters and digits in .env}@redis:6379/0
    XDG_STATE_HOME: /tmp/state
    XDG_CACHE_HOME: /jobs/.cache # embedded models are downloaded once, for all containers
  # API keys and S3 credentials. The scheduler needs both too, since it submits batches itself.
  env_file: [{path: keys.env, required: false}]
  depends_on:
    redis: {condition: service_healthy}

services:
  redis:
    image: redis:8
    user: redis
    restart: unless-stopped
    cap_drop: [ALL]
    command: [sh, -c, 'exec redis-server --appendonly yes --requirepass "$$REDISCLI_AUTH"']
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Put one of letters and digits in .env}
    volumes: [redis:/data]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  worker:
    <<: *rowcall
    command: [rowcall, worker, "--metrics=0.0.0.0:9100"]
    deploy: {replicas: 2}
    healthcheck:
      test: # the image has no curl
        - CMD
        - python
        - -Ic
        - |
          from http.client import HTTPConnection
          worker = HTTPConnection("127.0.0.1:9100")
          worker.request("GET", "/healthz")
          raise SystemExit(worker.getresponse().status != 200)
      interval: 30s
      start_period: 30s

  scheduler:
    <<: *rowcall
    command: [rowcall, schedule, /jobs, --heartbeat=/tmp/state/beat]
    healthcheck:
      test: [CMD-SHELL, find /tmp/state/beat -mmin -1 | grep -q .]
      interval: 30s

volumes:
  redis:
