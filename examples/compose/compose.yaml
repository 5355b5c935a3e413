# The emulator as a service of your own project, which holds no copy of it. Copy this folder, then:
#
#   PTC_EMULATOR_SOURCE=<the git URL that you cloned ptc-emulator from> docker compose up --wait
#
# Your other services reach it at http://emulator:4270, and this machine at http://127.0.0.1:4270.
services:
  emulator:
    # End the URL with `#` and a tag or a commit to pin it. The path of a clone works too.
    build:
      context: ${PTC_EMULATOR_SOURCE:?set it to the git URL of ptc-emulator}
    environment:
      PTC_EMULATOR_SANDBOX: docker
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
      - ./scripts:/scripts:ro
      # Code runs in sibling containers, which never see this socket.
      - /var/run/docker.sock:/var/run/docker.sock
