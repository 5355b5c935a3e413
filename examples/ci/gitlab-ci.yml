# Copy to .gitlab-ci.yml, and set the CI/CD variable PTC_EMULATOR_SOURCE to the git URL of
# ptc-emulator. Docker-in-Docker needs a privileged runner that shares /certs/client with the job,
# as GitLab's hosted runners do.
agent-tests:
  image: python:3.13
  services:
    - docker:28-dind
  variables:
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_TLS_VERIFY: "1"
    DOCKER_CERT_PATH: /certs/client
    # GitLab saves only folders inside the project.
    PTC_EMULATOR_CACHE: $CI_PROJECT_DIR/.cache/ptc-emulator
  cache:
    key: ptc-emulator
    paths: [.cache/ptc-emulator]
    when: always
  script:
    - pip install -r requirements.txt pytest "git+$PTC_EMULATOR_SOURCE"
    - ptc-emulator doctor
    - pytest --ptc-trace traces
  artifacts:
    when: on_failure
    paths: [traces]
