"""Words, with real bash as the referee. Bash executes these rows, so keep them harmless."""

import os
import subprocess

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gatekeeper.shell import ParseError, parse, source_offset, split_words


def bash(text, folder):
    environment = {"HOME": "/the/home", "LC_ALL": "C.UTF-8"}
    result = subprocess.run(
        ["/bin/bash", "--norc", "-c", text], cwd=folder, env=environment, capture_output=True, check=True
    )
    return os.fsdecode(result.stdout)


def bash_words(source, folder):
    return bash(rf"printf '%s\0' - {source}", folder).split("\0")[1:-1]


def words(source):
    return parse(f"echo {source}").commands[0].words[1:]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("r''m", ["rm"]),
        (r"a\ b c", ["a b", "c"]),
        (r"$'\x6cs' '' " + '""', ["ls", "", ""]),
        (r'"a\b\$\"\\\`"', ['a\\b$"\\`']),
        ("a\\\nb 'c\\\nd' \"e\\\nf\"", ["ab", "c\\\nd", "ef"]),
        (r"$'\101\u00e9\U0001F600\cA\e\q\x\''", ["Aé😀\x01\x1b\\q\\x'"]),
        (r"$'\xc3\xa9' $'\xff' $'a\0b'c $'\x{41}' $'\401'", ["é", "\udcff", "ac", "A", "\x01"]),
        ('$"a b" $ a$ "$" $% "$\'a\'"', ["a b", "$", "a$", "$", "$%", "$'a'"]),
        ("a#b #c", ["a#b"]),
        ("x='`b`' -e'${'", ["x=`b`", "-e${"]),
        ("\udcff\udcfe é\u00a0b c\rd", ["\udcff\udcfe", "é\u00a0b", "c\rd"]),
        ("if then { } ! [[ time", ["if", "then", "{", "}", "!", "[[", "time"]),
        ("a\\", ["a\\"]),
    ],
)
def test_words_agree_with_bash(source, expected, tmp_path):
    assert bash_words(source, tmp_path) == expected, "the row is wrong"
    assert [word.value for word in words(source)] == expected


PIECES = [
    "a",
    "é",
    " ",
    "'",
    "'",
    '"',
    '"',
    "\\",
    "\\\n",
    "$'",
    '$"',
    "\\x41",
    "\\7",
    "\\n",
    "\\c",
    "#",
    "=",
    "!",
]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_random_quoting_agrees_with_bash(bench, source):
    try:
        found = words(source + " z")
    except ParseError:
        assume(False)
    assume("\n" not in source.replace("\\\n", "") and len(parse(f"echo {source} z").commands) == 1)
    assume(all(word.value is not None for word in found))
    assert [word.value for word in found] == bash_words(source + " z", bench.folder)


@pytest.mark.parametrize(
    "source",
    [
        *("{a,b}", "x{1..3}", "{a..c}", "{a,{b}}", "{a},b}", "{,}x", "{A..z}"),
        *("{a}", "{}", "{a\\,b}", "'{a,b}'", "{a..}", "@{u}", "a,{b}", "{a},{b}", "{{a}}"),
    ],
)
def test_braces_are_marked_where_bash_expands_them(source, tmp_path):
    (word,) = words(source)
    assert word.braces == (bash_words(source, tmp_path) != [word.value])


@pytest.mark.parametrize(
    "source", ["a*", "?b", "[a]b", "[a']']b", "@(ab|c)", "'a*'", "a\\*", "[", "a[]", "]a["]
)
def test_globs_are_marked_where_bash_expands_them(source, tmp_path):
    (tmp_path / "ab").touch()
    assert words(source)[0].glob == (bash(f"shopt -s extglob\necho {source}", tmp_path) == "ab\n")


@pytest.mark.parametrize(
    "source", ["~", "~/a", "~\\\n/a", "x=~/a", "x=a:~", "a~", "'~'", "\\~", '~"/a"', "''~", "--x=~", "a:~"]
)
def test_tildes_are_marked_where_bash_expands_them(source, tmp_path):
    marked = any(part.kind == "tilde" for part in words(source)[0].parts)
    assert marked == ("/the/home" in bash_words(source, tmp_path)[0])


def test_parts():
    (word,) = words("""~/"$a"${b}${c:-d}'e'$(f)`g`<(h)$((1))""")
    assert word.value is None
    assert [(part.kind, part.text, part.quoted, part.name, part.plain) for part in word.parts] == [
        ("tilde", "~", False, None, False),
        ("text", "/", False, None, False),
        ("parameter", "$a", True, "a", True),
        ("parameter", "${b}", False, "b", True),
        ("parameter", "${c:-d}", False, "c", False),
        ("text", "e", True, None, False),
        ("command", "$(f)", False, None, False),
        ("command", "`g`", False, None, False),
        ("process", "<(h)", False, None, False),
        ("arithmetic", "$((1))", False, None, False),
    ]


@pytest.mark.parametrize(
    "heredoc",
    [
        '<<E\na \'b\' "c" \\$x \\" \\\\\nE',
        "<<'E'\n$(a) `b` \\$\\\nE",
        "<<E''\n$a\n E\nE \nE",
        "<<-E\n\t\ta\n \tb\n\t\\\n\tc\\\n\td\n\tE",
        '<<-"E F"\n\ta\\\n\tE F',
        "<<E\na\\\nE\nb\\\\\nE\\\n\n",
        "<<''\na\n\n",
        "<<$v\na\n$v",
        "<<E\nE",
        "<<E\nunterminated\n",
    ],
)
def test_heredoc_bodies_agree_with_bash(heredoc, tmp_path):
    (command,) = parse(f"/bin/cat {heredoc}").commands
    assert command.redirections[0].target.value == bash(f"/bin/cat {heredoc}", tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        "sh -c Z",
        "sh -c 'a; Z b'",
        'sh -c "a \\"b\\"; "\'Z\'',
        "sh -c $'a\\n\\xc3\\xa9 Z'",
        "sh -c a\\\n\\ Z",
        "echo `sh -c \"\\\\$a \\`b\\`\"; sh -c '\\$a Z'`",
        "sh <<-E\n\t\\$a \\\nb\n\t\tZ\n\tE",
        "sh <<-'E'\n\ta\n\tZ\n\tE",
        "cat <<-E\n\t`sh -c 'a\n\tZ'`\nE",
    ],
)
def test_source_offset_finds_a_character(line):
    candidates = [
        word
        for command in parse(line).commands
        for word in (*command.words, *(each.target for each in command.redirections))
    ]
    (word,) = [word for word in candidates if "Z" in (word.value or "")]
    assert source_offset(word, word.value.index("Z")) == line.index("Z")


@pytest.mark.parametrize(
    ("source", "index"), [("\\a", 0), ("$'\\x61'", 0), ('"\\$"', 0), ("$a", 0), ("a", 1)]
)
def test_source_offset_admits_when_it_cannot_say(source, index):
    assert source_offset(words(source)[0], index) is None


def test_split_words():
    found = split_words(""" git  commit -m 'a b' "*" * #1 x=1 if ~/a""")
    assert [word.value for word in found] == ["git", "commit", "-m", "a b", "*", "*", "#1", "x=1", "if", None]
    assert [word.text for word in found if word.glob] == ["*"]
    assert split_words("  ") == ()


@pytest.mark.parametrize("pattern", ["a | b", "a;", "a >f", "(a)", "a\nb", "a &", "'a", 'a "b', "a\0"])
def test_split_words_refuses_operators_and_open_quotes(pattern):
    with pytest.raises(ParseError):
        split_words(pattern)
