"""Our reading of the index, on files that git wrote."""

import contextlib

import pytest

from gatekeeper.plants import index

FORMS = {
    "version 2": "",
    "version 3": "touch new; git add -N new",
    "version 4": "git update-index --index-version 4",
    "offset table": "git -c index.threads=3 update-index --force-write-index",
    "version 4 with an offset table": "git -c index.threads=3 update-index --index-version 4",
    "long path": "git update-index --add --cacheinfo 100644,$(git rev-parse :a),$(printf d/%.0s {1..2100})x",
}


def written(scene, form, object_format="sha1"):
    scene.sh(
        f"rm -rf .git; git init -q --object-format={object_format}; mkdir -p d{{1..9}} z/XXXX QQ;"
        f"touch d{{1..9}}/f{{1..9}} z/XXXX/x QQ/y .gitignore a..b; git add .; {form}"
    )
    return (scene.root / ".git/index").read_bytes()


@pytest.mark.parametrize(("object_format", "id_size"), [("sha1", 20), ("sha256", 32)])
@pytest.mark.parametrize("form", FORMS)
def test_a_stray_path_is_found_in_every_form(scene, form, object_format, id_size):
    data = written(scene, FORMS[form], object_format)
    assert index.stray_path(data, id_size) is None
    for old, new, stray in (
        (b"XXXX", b".Git", "z/.Git/x"),
        (b"QQ/", b"../", "../y"),
        (b"QQ/", b"/q/", "/q/y"),
    ):
        assert index.stray_path(data.replace(old, new), id_size) == stray


def test_an_entry_that_only_the_offset_table_leads_to_is_found(scene):
    data = written(scene, FORMS["offset table"])
    table = data.index(b"IEOT") + 12
    hidden = data[12:72] + b"\0\4../x".ljust(12, b"\0")
    moved = data[:table] + (len(data) - 52).to_bytes(4) + (1).to_bytes(4) + data[table + 8 : -52]
    forged = moved + hidden + data[-52:]
    assert index.stray_path(forged, 20) == "../x"


@pytest.mark.parametrize("form", ["version 2", "version 4 with an offset table"])
def test_damage_gives_an_answer_or_a_value_error(scene, form):
    data = written(scene, FORMS[form])
    with pytest.raises(ValueError, match="wrong length"):
        index.stray_path(data.replace(b"XXXX", b"XX\0X"), 20)
    for at in (*range(200), *range(len(data) - 200, len(data))):
        for damaged in (data[:at], data[:at] + b"\xff" + data[at + 1 :]):
            with contextlib.suppress(ValueError):
                assert index.stray_path(damaged, 20) is None


@pytest.mark.parametrize(
    ("extensions", "cause"),
    [(b"IEOT" + (80004).to_bytes(4) + bytes(80004), "table of offsets"), (bytes(80000), "many extensions")],
    ids=["blocks", "extensions"],
)
def test_an_endless_list_of_parts_is_not_followed(extensions, cause):
    end = b"EOIE" + (24).to_bytes(4) + (12).to_bytes(4) + bytes(40)
    with pytest.raises(ValueError, match=cause):
        index.stray_path(b"DIRC" + (2).to_bytes(4) + bytes(4) + extensions + end, 20)
