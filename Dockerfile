# The emulator's server. The image that scripted code runs in is runtime_image/Dockerfile.
ARG BASE_IMAGE=python:3.11-slim
FROM ${BASE_IMAGE}

ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# Dependencies get a layer of their own, which an edit to the source leaves in the cache.
COPY pyproject.toml /src/
RUN python3 -m venv /opt/venv \
 && python3 -c 'import sys, tomllib; \
project = tomllib.load(sys.stdin.buffer)["project"]; \
print(*project["dependencies"], *project["optional-dependencies"]["mcp"], sep="\n")' \
      </src/pyproject.toml >/src/requirements.txt \
 && pip install --requirement /src/requirements.txt

COPY . /src
RUN pip install --no-deps /src

ENV PTC_EMULATOR_HOST=0.0.0.0
EXPOSE 4270
HEALTHCHECK --interval=2s --start-period=10m CMD ["python3", "-c", \
  "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4270); \
c.request('GET', '/_emulator/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["ptc-emulator"]
CMD ["serve"]
