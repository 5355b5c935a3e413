"""The `ptc` fixture, in projects of their own that have no set-up."""

import pytest

from tests.support.commands import code_blocks


def test_one_server_serves_every_test_afresh_and_every_kind_of_client(project):
    outcome = project("""
        import asyncio, os
        import anthropic
        import pytest
        from agent import REQUEST, ask, cached_client

        @pytest.mark.parametrize("word", ["one", "two"])
        def test_a_cached_client_with_a_key_of_its_own(ptc, word):
            assert ptc.journal() == []
            ptc.script({"text": word})
            assert ask(cached_client()).text == word

        def test_a_client_from_the_environment(ptc, monkeypatch):
            monkeypatch.undo()
            ptc.script({"text": "Hi."})
            assert ask(anthropic.Anthropic()).text == "Hi."

        def test_the_fixtures_clients(ptc):
            async def ask_async():
                async with ptc.async_client() as client:
                    return (await client.messages.create(**REQUEST)).content[0]

            ptc.script({"text": "Hi."})
            assert ask(ptc.client()).text == asyncio.run(ask_async()).text == "Hi."

        def test_a_monkeypatch_that_outlives_the_fixture(monkeypatch, ptc):
            monkeypatch.setenv("ANTHROPIC_BASE_URL", ptc.url + "/")

        def test_other_tests_keep_their_environment():
            assert "ANTHROPIC_BASE_URL" not in os.environ
    """)
    outcome.assert_outcomes(passed=6)


def test_the_verdict_fails_a_test_unless_it_is_expected(project):
    outcome = project("""
        import pytest
        from agent import ask

        STEPS = {"code": "await lookup({})"}, {"text": "Done."}

        def test_walks_away(ptc):
            ptc.script(*STEPS)
            ask(ptc.client())

        def test_walks_away_on_purpose(ptc):
            ptc.expect("unanswered_call")
            ptc.script(*STEPS)
            ask(ptc.client())

        def test_talks_to_something_else(ptc):
            ptc.script(*STEPS)

        def test_skipped(ptc):
            ptc.script(*STEPS)
            pytest.skip()
    """)
    outcome.assert_outcomes(passed=3, errors=2, skipped=1)
    outcome.stdout.fnmatch_lines(
        [
            "*ERROR at teardown of test_walks_away _*",
            "unanswered_call: The agent never answered lookup *",
            "*ptc-emulator timeline*",
            "*ERROR at teardown of test_talks_to_something_else*",
            "A script* was posted, but no request reached *talking to something else*",
        ]
    )


def test_a_failing_test_shows_the_conversation_and_a_likely_cause(project):
    outcome = project("""
        from agent import ask

        def test_answer(ptc):
            ptc.script({"code": "await lookup({'key': 7})"}, {"text": "Done."}, name="seven")
            assert ask(ptc.client()).type == "text"

        def test_silence(ptc):
            assert ptc.calls
    """)
    outcome.assert_outcomes(failed=2)
    outcome.stdout.fnmatch_lines(
        [
            "*ptc-emulator timeline*",
            "model*'seven' step 1",
            'call*lookup {"key": 7} from code',
            "response*tool_use*",
            "unanswered_call: *",
            "*ptc-emulator timeline*",
            "No request reached the emulator. The agent may be talking to something else*",
        ]
    )


@pytest.mark.parametrize("workers", [0, 2])
def test_early_env_serves_a_client_built_in_the_root_conftest(project, pytester, workers):
    pytester.makeconftest("""
        import anthropic
        import pytest

        CLIENT = anthropic.Anthropic()

        @pytest.fixture
        def client():
            return CLIENT
    """)
    tests = """
        import pytest
        from agent import ask

        @pytest.mark.parametrize("word", "abcdef")
        def test_word(ptc, client, word, worker_id):
            ptc.script({"text": word})
            assert ask(client).text == word
            with open(f"{worker_id}.url", "w") as note:
                note.write(ptc.url)
    """
    project(tests, f"-n{workers}", settings="ptc_early_env = true").assert_outcomes(passed=6)
    assert len({note.read_text() for note in pytester.path.glob("*.url")}) == max(workers, 1)


def test_early_env_leaves_no_script_to_a_test_without_the_fixture(project):
    tests = """
        import anthropic, pytest
        from agent import ask

        CLIENT = anthropic.AnthropicFoundry(resource="mine")

        def test_with(ptc):
            ptc.script({"text": "Hi."})
            assert ask(CLIENT).text == "Hi."

        def test_without():
            with pytest.raises(anthropic.UnprocessableEntityError):
                ask(CLIENT)
    """
    project(tests, settings="ptc_early_env = true").assert_outcomes(passed=2)


def test_settings_reach_the_server_from_any_folder(project, pytester, monkeypatch):
    script = pytester.mkdir("my scripts") / "hi.yaml"
    script.write_text("steps: [{code: print(1), expect: {stdout: old}}, text: Hi.]")
    tests = """
        import time
        from agent import REQUEST

        def test_it(ptc):
            response = ptc.client().messages.create(**REQUEST)
            assert response.content[-1].text == "Hi."
            assert response.container.expires_at.timestamp() > time.time() + 5000
    """
    monkeypatch.chdir(pytester.mkdir("elsewhere"))
    settings = "ptc_scripts = 'my scripts'\nptc_options = --container-ttl 6000"
    project(tests, pytester.path, "--ptc-accept-output", settings=settings).assert_outcomes(
        passed=1
    )
    assert 'stdout: "1\\n"' in script.read_text()


@pytest.mark.parametrize("early", [False, True])
def test_a_server_that_cannot_start_fails_with_one_line(project, early):
    settings = f"ptc_scripts = missing\nptc_early_env = {early}"
    outcome = project("def test_it(ptc): pass", settings=settings)
    printed = "\n".join(outcome.outlines + outcome.errlines)
    assert outcome.ret != 0
    assert "ptc-emulator did not start." in printed
    assert "missing: no such file or folder" in printed
    assert "process.py" not in printed


def test_unused_it_imports_nothing_heavy_and_starts_nothing(project):
    outcome = project("""
        import os, sys
        import pytest

        def test_it():
            ours = {name for name in sys.modules if name.startswith("ptc_")}
            assert ours == {"ptc_emulator", "ptc_emulator.testkit", "ptc_emulator.testkit.plugin"}
            assert not {"anthropic", "docker", "fastapi", "httpx2", "pydantic"} & set(sys.modules)
            with pytest.raises(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)
    """)
    outcome.assert_outcomes(passed=1)


def test_the_manuals_tests_pass(project):
    tests = "\n".join(each for each in code_blocks("pytest.md", "python") if "(ptc" in each)
    tests += code_blocks("scripts.md", "python")[0] + code_blocks("services.md", "python")[-1]
    assert tests.count("def test_") >= 4
    project(tests).assert_outcomes(passed=tests.count("def test_"))


def test_the_readmes_example_passes(pytester):
    pytester.makepyfile(*code_blocks("../README.md", "python"))
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_a_projects_own_fixture_of_that_name_starts_nothing(project, pytester):
    pytester.makeconftest("import pytest\n@pytest.fixture\ndef ptc(): return 7")
    outcome = project("""
        import psutil

        def test_it(ptc):
            assert (ptc, psutil.Process().children()) == (7, [])
    """)
    outcome.assert_outcomes(passed=1)


def test_notices_traces_and_timelines_come_back_from_a_worker(project, pytester, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-developers-key")
    tests = """
        import pytest
        from agent import REQUEST, ask

        @pytest.mark.parametrize("name", ["a/b", "a:b"])
        def test_fails(ptc, name):
            ptc.script({"code": "print('forty', 'two')"}, {"text": "Done."})
            ask(ptc.client())
            assert "the-developers" + "-key" == name

        def test_passes(ptc):
            ptc.script({"code": "await lookup(key=1)"}, {"text": "Done."})
            first = ptc.client().messages.create(**REQUEST)
            result = {"type": "tool_result", "tool_use_id": first.content[-1].id, "content": "1"}
            turns = [{"role": "assistant", "content": first.content}]
            messages = [*REQUEST["messages"], *turns, {"role": "user", "content": [result]}]
            request = REQUEST | {"messages": messages, "container": first.container.id}
            second = ptc.client().messages.create(**request)
            assert ptc.usage.output_tokens == first.usage.output_tokens + second.usage.output_tokens
    """
    outcome = project(tests, "-n1", "--ptc-trace=traces/new", "--junitxml=junit.xml")
    outcome.assert_outcomes(passed=1, failed=2)
    outcome.stdout.fnmatch_lines(
        [
            "*ptc-emulator notices*",
            "test_agent.py::test_passes",
            "  loose_call: *",
            "The trace of *",
        ]
    )
    assert (pytester.path / "junit.xml").read_text("utf-8").count("forty two") >= 2
    traces = [each.read_text("utf-8") for each in pytester.path.glob("traces/new/*.html")]
    assert len(traces) == 2
    for trace in traces:
        assert "forty two" in trace
        assert "the-developers-key" not in trace
