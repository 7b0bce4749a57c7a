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


@pytest.mark.parametrize("version", [2, 4])
def test_a_second_check_reads_little_more_than_what_changed(scene, monkeypatch, version):
    def with_entries(names):
        rows = f'printf "100644 $(git rev-parse :a)\\t%s\\n" {names}'
        scene.sh(f"{rows} | git update-index --index-version {version} --index-info")
        return (scene.root / ".git/index").read_bytes()

    def counting(*args, read_run=index._read_run):
        paths, end = read_run(*args)
        read.extend(paths)
        return paths, end

    read = []
    monkeypatch.setattr(index, "_USUAL_RUN", 8)
    assert index.stray_path(with_entries("{b,d}/{1000..2999} c/XXXX/x"), 20) is None
    monkeypatch.setattr(index, "_read_run", counting)
    data = with_entries("b/1000-new")
    assert index.stray_path(data, 20) is None
    assert b"b/1000-new" in read
    assert len(read) < 1000
    assert index.stray_path(data.replace(b"XXXX", b".git"), 20) == "c/.git/x"


def test_the_same_bytes_are_read_again_after_another_path(scene, monkeypatch):
    """In version 4 an entry takes its beginning from the one before."""
    monkeypatch.setattr(index, "_USUAL_RUN", 1)
    scene.sh("mkdir XXXt; touch XXX XXXt/x; git add .; git update-index --index-version 4")
    data = (scene.root / ".git/index").read_bytes()
    assert index.stray_path(data, 20) is None
    assert index.stray_path(data.replace(b"XXX", b".gi"), 20) == ".git/x"


def test_the_paths_that_runs_are_filed_under_count_towards_the_limit(scene, monkeypatch):
    monkeypatch.setattr(index, "_USUAL_RUN", 1)
    monkeypatch.setattr(index, "_MOST_REMEMBERED", 20_000)
    monkeypatch.setattr(index, "_clean_runs", {})
    scene.sh(f"git rm -qrf .; touch XXXX{'x' * 200} z; git add XXXX* z")
    data = (scene.root / ".git/index").read_bytes()
    for number in range(1000):
        assert index.stray_path(data.replace(b"XXXX", b"%04d" % number), 20) is None
        assert sum(len(path) for *_, path in index._clean_runs) <= 20_000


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
