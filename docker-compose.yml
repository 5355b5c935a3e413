# docker compose up --wait                                     the emulator, on 127.0.0.1:4270
# docker compose up --build --exit-code-from agent agent       the example agent, as in CI
#
# docs/ci.md lists the variables, and the variant that needs no Docker socket.
# For a project of your own, start from examples/compose: paths here are relative to this file.
services:
  emulator:
    build: &build
      context: .
      network: ${PTC_EMULATOR_BUILD_NETWORK:-default}
      args:
        BASE_IMAGE: ${PTC_EMULATOR_BASE_IMAGE:-${PTC_EMULATOR_IMAGE:-python:3.11-slim}}
    environment:
      PTC_EMULATOR_SANDBOX: docker
      PTC_EMULATOR_IMAGE: ${PTC_EMULATOR_IMAGE:-}
      PTC_EMULATOR_SCRIPTS: /scripts
      # For installing the libraries that code imports. Each is passed on only if you have set it.
      PIP_INDEX_URL:
      PIP_EXTRA_INDEX_URL:
      PIP_TRUSTED_HOST:
      UV_DEFAULT_INDEX:
      UV_INDEX:
      UV_INDEX_URL:
      UV_EXTRA_INDEX_URL:
      UV_INSECURE_HOST:
      http_proxy:
      https_proxy:
      no_proxy:
      HTTP_PROXY:
      HTTPS_PROXY:
      NO_PROXY:
    ports:
      # Whoever reaches this port can run code, so it is published to this machine alone.
      - 127.0.0.1:${PTC_EMULATOR_PORT:-4270}:4270
    volumes:
      - type: bind
        source: ${PTC_EMULATOR_SCRIPTS:-./examples/scripts}
        target: /scripts
        read_only: true
      # Code runs in sibling containers, which never see this socket.
      - ${PTC_EMULATOR_DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock

  # Yours would have its own image. This one borrows the emulator's for its Python and its SDK.
  agent:
    profiles: [example]
    build: *build
    entrypoint: [sh, -c]
    command: [python /examples/batch.py && python /examples/verdict.py]
    healthcheck:
      disable: true
    environment:
      ANTHROPIC_BASE_URL: http://emulator:4270
      ANTHROPIC_API_KEY: test
    volumes:
      - ./examples:/examples:ro
    depends_on:
      emulator:
        condition: service_healthy
