# docker compose -f docker-compose.yml -f docker-compose.socket-free.yml up --wait
#
# For engines whose socket can't be mounted. Code runs as a child of the emulator, so this one
# container is all that confines it. Needs Compose 2.24.4 or later.
services:
  emulator:
    environment:
      PTC_EMULATOR_SANDBOX: unconfined
      PTC_EMULATOR_CACHE: /tmp/cache
    volumes: !override
      - type: bind
        source: ${PTC_EMULATOR_SCRIPTS:-./examples/scripts}
        target: /scripts
        read_only: true
    user: "65534:65534"
    init: true
    read_only: true
    tmpfs: ["/tmp:exec,mode=1777"]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    mem_limit: 4g
    pids_limit: 1024
