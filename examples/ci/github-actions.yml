# Copy to .github/workflows/agent.yml, and set the repository variable PTC_EMULATOR_SOURCE to the
# git URL of ptc-emulator. GitHub's Ubuntu runners have Docker, and the job needs no secret.
name: Agent tests
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    env:
      # With this set, each library that the tests install is also saved in the folder.
      PTC_EMULATOR_CACHE: ~/.cache/ptc-emulator
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ptc-emulator
          # A saved cache never changes, so new tests or requirements get a new one.
          key: ptc-emulator-${{ runner.arch }}-${{ hashFiles('tests/**', 'requirements.txt') }}
          restore-keys: ptc-emulator-${{ runner.arch }}-
      - run: pip install -r requirements.txt pytest "git+${{ vars.PTC_EMULATOR_SOURCE }}"
      - run: ptc-emulator doctor
      - run: pytest --ptc-trace traces
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: traces
          path: traces
