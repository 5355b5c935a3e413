"""The Files API."""

import hashlib
import io
import os
import random
import signal

import anthropic
import pytest

from ptc_emulator import Emulator
from ptc_emulator.testkit.process import ServerProcess
from ptc_emulator.workspace.files import FileContent, Spool
from tests.support.agents import CODE, Chat, error_of, results_in, send
from tests.support.commands import posix

OLD = ["files-api-2025-04-14"]
BINARY = bytes(range(256)) * 5000


@pytest.fixture
def files(emulator):
    return emulator.client(_strict_response_validation=True).files


def test_upload_metadata_and_delete(files):
    uploaded = files.upload(file=("notes.txt", b"hello", "text/plain"))
    assert (uploaded.filename, uploaded.size_bytes, uploaded.mime_type) == (
        "notes.txt",
        5,
        "text/plain",
    )
    assert files.retrieve_metadata(uploaded.id) == uploaded
    with pytest.raises(anthropic.BadRequestError, match="file_not_downloadable"):
        files.download(uploaded.id)
    assert files.delete(uploaded.id).type == "file_deleted"
    with pytest.raises(anthropic.NotFoundError):
        files.retrieve_metadata(uploaded.id)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        (BINARY, "unnamed"),
        (io.BytesIO(BINARY), "unnamed"),
        ((None, BINARY, "application/pdf"), "unnamed.pdf"),
        (("", BINARY, "text/csv; charset=utf-8"), "unnamed.csv"),
        (("reports/2026/räkning.csv", BINARY), "räkning.csv"),
        (("../a.txt", BINARY), "a.txt"),
        (("D:\\data\\a.txt", BINARY), "a.txt"),
    ],
    ids=range(7),
)
def test_a_name_is_its_last_component_or_unnamed(files, file, name):
    uploaded = files.upload(file=file)
    assert (uploaded.filename, uploaded.size_bytes) == (name, len(BINARY))


def test_paging_is_newest_first_and_survives_deletion(files):
    ids = [files.upload(file=(f"{number}.txt", b"")).id for number in range(5)]
    assert [file.id for file in files.list(ids=[ids[0], "file_x", ids[3]])] == [ids[3], ids[0]]
    assert [files.delete(file.id).id for file in files.list(limit=2)] == ids[::-1]


def test_the_old_shapes(emulator, files):
    oldest, middle, newest = (files.upload(file=("a.txt", b"")).id for _ in range(3))

    def page(**query):
        body = send(emulator, "GET", "/v1/files", betas=OLD, params={"limit": 1, **query}).json()
        assert "expires_at" not in body["data"][0]
        return body["first_id"], body["last_id"], body["has_more"]

    assert page() == (newest, newest, True)
    assert page(after_id=middle) == (oldest, oldest, False)
    assert page(before_id=oldest) == (middle, middle, True)


def test_files_belong_to_one_key(workspace, files):
    uploaded = files.upload(file=("a.txt", b""))
    error_of(send(workspace(), "GET", f"/v1/files/{uploaded.id}"), 404)


def test_an_expired_file_keeps_only_its_metadata(emulator, files):
    uploaded = files.upload(file=("a.txt", b""), expires_in_seconds=3600)
    emulator.advance(3601)
    assert files.retrieve_metadata(uploaded.id).expires_at
    response = Chat(
        emulator, [{"type": "container_upload", "file_id": uploaded.id}], tools=[CODE]
    ).post()
    assert response.json()["error"]["details"] == {"error_code": "file_expired"}


@pytest.mark.parametrize(
    ("request_options", "complaint"),
    [
        ({"files": {"file": ("a?.txt", b"")}}, "file: a name has"),
        ({"files": {"file": ("a/..", b"")}}, "file: a name has"),
        ({"files": {"other": ("a.txt", b"")}}, "file: Field required"),
        (
            {"files": {"file": ("a.txt", b"")}, "data": {"expires_in_seconds": "5"}},
            "expires_in_seconds: must be",
        ),
        (
            {"content": b"junk", "headers": {"content-type": "multipart/form-data; boundary=x"}},
            "multipart",
        ),
    ],
)
def test_bad_uploads(emulator, request_options, complaint):
    assert complaint in error_of(send(emulator, "POST", "/v1/files", **request_options))


def test_a_bad_query_names_its_field(emulator):
    assert error_of(send(emulator, "GET", "/v1/files?limit=0")).startswith("limit: ")


def test_a_large_file_makes_the_round_trip(emulator, files):
    content = os.urandom(20 << 20)
    uploaded = files.upload(file=("big.bin", content))
    emulator.script({"bash": 'cp "$INPUT_DIR/big.bin" "$OUTPUT_DIR"'}, {"text": "Done."})
    message = Chat(
        emulator, [{"type": "container_upload", "file_id": uploaded.id}], tools=[CODE]
    ).send()
    returned = files.download(results_in(message)[0]["content"][0]["file_id"]).read()
    assert hashlib.sha256(returned).digest() == hashlib.sha256(content).digest()


@posix
@pytest.mark.parametrize("name", ["SIGHUP", "SIGKILL"])
def test_no_upload_outlives_the_server(tmp_path, monkeypatch, name):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    server = ServerProcess([])
    try:
        with Emulator(server.url) as emulator:
            emulator.client().files.upload(file=BINARY)
        os.kill(server.pid, getattr(signal, name))
    finally:
        server.stop()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_files_that_share_a_spool_keep_their_bytes_and_reuse_its_space():
    chance, spool, kept = random.Random(1), Spool(), {}
    for _ in range(300):
        slot = chance.randrange(4)
        if slot not in kept or len(kept[slot][1]) > 200_000:
            kept[slot] = FileContent(spool), bytearray()
        data = chance.randbytes(chance.choice([0, 1, 65_535, 65_536, 100_000]))
        kept[slot][0].append(data)
        kept[slot][1].extend(data)
        assert all(b"".join(content.chunks()) == wanted for content, wanted in kept.values())
    [[size]] = spool.database.execute(
        "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    )
    assert size < 2_000_000


def test_two_uploads_of_one_name_both_reach_the_container(on_each_sandbox):
    emulator, name = on_each_sandbox, "-it's $x.csv"
    ids = [
        emulator.client().files.upload(file=(name, text)).id for text in (b"1\n", b"2\n", b"3\n")
    ]
    emulator.script({"bash": 'cd "$INPUT_DIR"; grep -r .'}, {"text": "Done."})
    Chat(
        emulator, [{"type": "container_upload", "file_id": each} for each in ids], tools=[CODE]
    ).send()
    assert set(emulator.stdout.splitlines()) == {
        f"{ids[0]}_{name}:1",
        f"{ids[1]}_{name}:2",
        f"{name}:3",
    }
    notices = [entry["message"] for entry in emulator.journal() if entry["kind"] == "notice"]
    assert [each for each in ids if each in str(notices)] == ids[:2]
