# The service and the emulator, each in a container. docs/services.md has the commands.
services:
  emulator:
    extends: {file: ../../docker-compose.yml, service: emulator}

  # Yours would have its own image. This one borrows the emulator's for FastAPI and the SDK.
  app:
    profiles: [app]
    build:
      context: ../..
      network: ${PTC_EMULATOR_BUILD_NETWORK:-default}
      args:
        BASE_IMAGE: ${PTC_EMULATOR_BASE_IMAGE:-${PTC_EMULATOR_IMAGE:-python:3.11-slim}}
    entrypoint: [uvicorn, "app:app", --app-dir, /app, --host, 0.0.0.0]
    healthcheck:
      disable: true
    environment:
      ANTHROPIC_BASE_URL: http://emulator:4270
      ANTHROPIC_API_KEY: # That of the test process which starts it.
    volumes:
      - .:/app:ro
