"""A skill's files as people save them, and uploads that must not hold the server up."""

import io
import random
import re
import struct
import tracemalloc
import zipfile

import pytest

from ptc_emulator.rules.catalog import RuleError
from ptc_emulator.rules.skills import read_upload
from tests.support.agents import error_of, send
from tests.support.skills import manifest, skill_files, upload

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
NAMES = ["Screenshot 2027-01-02 at 9.41.07\u202fAM.png", "a\u00a0b", "👩\u200d🔬", "潮\u3000汐"]
# Where a field is in an entry of a zip's directory.
FLAGS, METHOD, SIZE = 8, 10, 24


def archive_of(files, method=zipfile.ZIP_DEFLATED):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", method) as opened:
        for path, data in files:
            opened.writestr(path, data)
    return bytearray(archive.getvalue())


def altered(archive, field, value):
    """The zip, with another value in the last entry of its directory."""
    place = archive.rindex(b"PK\x01\x02") + field
    struct.pack_into("<I" if field == SIZE else "<H", archive, place, value)
    return archive


def as_upload(archive):
    return [("skill.zip", bytes(archive))]


def stored_files(emulator, files):
    skill = upload(emulator, files).json()
    content = send(emulator, "GET", f"/v1/skills/{skill['id']}/versions/latest/content").content
    with zipfile.ZipFile(io.BytesIO(content)) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


@pytest.mark.parametrize("method", [None, *METHODS])
def test_any_name_that_a_desktop_gives_a_file_is_kept(emulator, method):
    files = [*skill_files(), *((f"tides/{name}", name.encode() * 99) for name in NAMES)]
    sent = files if method is None else as_upload(archive_of(files, method))
    assert stored_files(emulator, sent) == dict(files)


def test_a_zip_from_macos_does_not_say_that_its_names_are_utf_8(emulator):
    files = [*skill_files(), (f"tides/{NAMES[0]}", b"")]
    archive = altered(archive_of(files), FLAGS, 0)
    archive[archive.rindex(b"PK\x03\x04") + 7] = 0
    assert stored_files(emulator, as_upload(archive)) == dict(files)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_manifest_is_read_as_an_editor_saves_it(emulator, encoding):
    text = manifest(description="Marées.").decode().replace("\n", "\r\n")
    files = [("SKILL.md", text.encode(encoding))]
    assert stored_files(emulator, files)["tides/SKILL.md"].decode("utf-8-sig") == text


def alias_bomb():
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join(["k0: &k0 x", *levels])


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        (lambda: "k: v\n" * 600_000, "longer than"),
        (alias_bomb, "aliases"),
        (lambda: "k: " + "[" * 30_000, "(levels|depth)"),
        (lambda: "k: {[a]: b}", "can't be read as YAML"),
    ],
    ids=["3 MB", "aliases", "depth", "a list as a key"],
)
def test_costly_front_matter_is_refused(emulator, extra, reason):
    text = f"---\nname: tides\ndescription: Tides.\n{extra()}\n---\n"
    assert re.search(reason, error_of(upload(emulator, [("SKILL.md", text.encode())])))


@pytest.mark.parametrize(
    ("field", "value", "reason"), [(FLAGS, 1, "encrypted"), (METHOD, 98, "compression method")]
)
def test_a_zip_that_cannot_be_opened_says_why(emulator, field, value, reason):
    archive = altered(archive_of(skill_files()), field, value)
    assert reason in error_of(upload(emulator, as_upload(archive)))


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_zip_that_understates_its_size_is_not_unpacked(method):
    archive = archive_of([*skill_files(), ("tides/big", bytes(24 << 20))], method)
    parts = dict(as_upload(altered(archive, SIZE, 10)))
    tracemalloc.start()
    try:
        with pytest.raises(RuleError, match="size and checksum"):
            read_upload(parts, old_dialect=False)
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", METHODS)
def test_no_damage_to_a_zip_gives_anything_but_a_refusal_or_the_same_files(method):
    whole, chance, refused = archive_of(skill_files(), method), random.Random(method), 0
    contents = {data for _, data in skill_files()}
    for _ in range(300):
        archive = whole.copy()
        archive[chance.randrange(2, len(archive))] = chance.randrange(256)
        try:
            skill = read_upload(dict(as_upload(archive)), old_dialect=False)
        except RuleError:
            refused += 1
        else:
            assert set(skill.files.values()) <= contents
    assert refused > 100
