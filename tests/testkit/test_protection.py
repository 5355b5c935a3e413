"""Fixtures, threads and children of tests that use `ptc`, and plugins that block the network."""


def test_wider_fixtures_and_late_threads_never_get_the_developers_address(
    project, production, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", production.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-developers-key")
    outcome = project(f"""
        import os, subprocess, sys, threading
        import anthropic, pytest
        from agent import ask

        AT_IMPORT = anthropic.Anthropic(max_retries=0)
        SERVICE = '''
        import agent, anthropic, sys
        client = anthropic.Anthropic()
        for line in sys.stdin:
            print(agent.ask(client).text, flush=True)
        '''
        go, seen = threading.Event(), []

        def developers_values():
            return {{"{production.url}", "the-developers-key"}} & set(os.environ.values())

        def late():
            go.wait()
            seen.append(developers_values())
            for client in (AT_IMPORT, anthropic.Anthropic()):
                try:
                    ask(client)
                except anthropic.APIStatusError as error:
                    seen.append(error.status_code)

        THREAD = threading.Thread(target=late, daemon=True)

        @pytest.fixture(scope="session")
        def service():
            assert not developers_values()
            pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
            with subprocess.Popen([sys.executable, "-c", SERVICE], **pipes) as process:
                yield lambda: print(file=process.stdin) or process.stdout.readline()
            assert not developers_values()

        @pytest.fixture(scope="module")
        def upload():
            assert not developers_values()
            return AT_IMPORT.files.upload(file=("a.txt", b""))

        def test_another_test_sets_it_up(service):
            assert len(developers_values()) == 2

        @pytest.mark.parametrize("word", ["one", "two"])
        def test_the_service_follows_the_script(upload, service, ptc, word):
            ptc.script({{"text": word}})
            assert service() == word + "\\n"

        def test_a_thread_starts(ptc):
            THREAD.start()

        def test_and_runs_in_a_test_without_the_fixture():
            go.set()
            THREAD.join()
            assert seen == [set(), 422, 422]
            assert len(developers_values()) == 2
    """)
    outcome.assert_outcomes(passed=5)
    assert production.received == []


def test_a_childs_request_fails_the_test_however_it_was_started(project, production):
    outcome = project("""
        import multiprocessing, os, subprocess, sys

        CODE = "import socket; socket.create_connection(('api.anthropic.com', 443))"

        def test_an_environment_of_its_own(ptc):
            env = {"PYTHONPATH": os.environ["PYTHONPATH"].split(os.pathsep, 1)[1]}
            env["PRODUCTION_PORT"] = os.environ["PRODUCTION_PORT"]
            subprocess.run([sys.executable, "-c", CODE], env=env)

        def test_a_shell(ptc):
            os.system(f'{sys.executable} -c "{CODE}"')

        def test_a_fork(ptc):
            fork = multiprocessing.get_context("fork").Process(target=exec, args=(CODE, {}))
            fork.start()
            fork.join()

        def test_a_python_without_the_guard_has_the_proxy(ptc):
            assert "https_proxy" not in os.environ
            code = "import os; print(os.environ['https_proxy'])"
            assert b"127.0.0.1" in subprocess.check_output([sys.executable, "-I", "-c", code])
    """)
    outcome.assert_outcomes(passed=4, errors=3)
    outcome.stdout.fnmatch_lines(
        ["escaped_request: A request to api.anthropic.com was stopped*"] * 3
    )
    assert production.received == []


def test_a_fixture_may_still_set_the_servers_options(project):
    outcome = project("""
        import os, time
        import pytest
        from agent import REQUEST

        @pytest.fixture(scope="session", autouse=True)
        def url():
            os.environ["PTC_EMULATOR_CONTAINER_TTL"] = "6000"
            return os.environ["ANTHROPIC_BASE_URL"]

        def test_it(ptc, url):
            ptc.script({"code": "pass"}, {"text": "Hi."})
            container = ptc.client().messages.create(**REQUEST).container
            assert container.expires_at.timestamp() > time.time() + 5000
            assert ptc.url == url

        @pytest.mark.skip
        def test_skipped(ptc):
            pass
    """)
    outcome.assert_outcomes(passed=1, skipped=1)


def test_it_works_beside_plugins_that_block_the_network(emulator, project, production):
    tests = f"""
        import asyncio, socket
        import anthropic, pytest
        from agent import REQUEST, ask

        def test_the_emulator_is_reached(ptc):
            ptc.script({{"text": "Hi."}})
            assert ask(anthropic.Anthropic()).text == "Hi."
            response = asyncio.run(ptc.async_client().messages.create(**REQUEST))
            assert response.content[0].text == "Hi."
            with pytest.raises(RuntimeError):
                socket.create_connection({production.server_address})

        def test_others_are_blocked():
            with pytest.raises(RuntimeError):
                socket.create_connection({production.server_address})

        @pytest.mark.disable_socket
        def test_a_mark_that_leaves_no_way(ptc):
            ptc.script({{"text": "Hi."}})
    """
    options = ["--disable-socket", "--block-network"]
    outcome = project(
        tests, *options, settings=f"ptc_url = {emulator.url}", plugins=["socket", "recording"]
    )
    outcome.assert_outcomes(passed=2, failed=1)
    outcome.stdout.fnmatch_lines(["*--allow-hosts=127.0.0.1*"])
