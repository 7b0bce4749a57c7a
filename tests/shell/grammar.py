"""A grammar of harmless bash, and a bench that runs it in real bash and says which markers ran.

The only programs on the bench's PATH are the markers m0, m1, ... and the shells. No generated text holds
a slash, so whatever a line writes stays in its scratch folder.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

MARKERS = 60
FUZZ = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("GATEKEEPER_FUZZ_EXAMPLES", "200")),
    suppress_health_check=[HealthCheck.too_slow],
)

# In a template, «list», «cmd», «word», «double» (text in double quotes), «body» (of a heredoc), «sum»
# (arithmetic) and «m» (a fresh marker) are expanded. «name» is one fresh name for the whole template.
# «`list», «'list» and «"list» are escaped for backticks, single quotes and double quotes.
_SUBSTITUTIONS = [
    "$(«list»)",
    "$( «list»\n)",
    "`«`list»`",
    "$((«sum»))",
    "$[«sum»]",
    "$((«m») )",
    "${u:-«word»}",
    "${u-«double»}",
    "${v:+«word»}",
    "${v#«word»}",
    "${v%%«word»}",
    "${v^«word»}",
    "${v:«sum»}",
    "${v:0:«sum»}",
    "${a[«sum»]}",
    "${#a[«sum»]}",
    "${u:-'$(«m»)'}",
    "${v#'$(«m»)'}",
    "${u:-<(«m»)}",
    '${u:-"«double»"}',
    "${u:-'}'}",
    "$v",
    "${v}",
]
RULES = {
    "list": [
        "«cmd»",
        "«cmd»",
        "«cmd»",
        "«cmd»; «list»",
        "«cmd»\n«list»",
        "«cmd» && «list»",
        "! «cmd» ||\n«list»",
        "«cmd» | «cmd»",
        "«cmd» |& «cmd»",
        "«cmd» & «cmd»; wait",
        "time -p «list»",
        "«cmd» # ' $(«m») ) \\\n«list»",
        "«m» <<«name»\n«body»\n«name»\n«list»",
        "«m» <<-«name» | «m»\n\t«body»\n\t«name»\n«list»",
        "«m» <<'«name»'\n«body»\\\n«name»\n«list»",
        '«m» <<\\«name» 3<<"«name»"x\n«body»\n«name»\n\'\n«name»x\n«list»',
        "«m» <<«name»; «m» $(«m»\n«m»)\n«body»\n«name»\n«list»",
        "«m» $(«m» <<«name»\n«body»\n«name»); «list»",
    ],
    "cmd": [
        "«m»",
        "«m» «word»",
        "«m» «word»",
        "«m» «word» «word»",
        "x=«word» «m»",
        "x=«word»",
        "a[«sum»]=«word»",
        "a+=(«word» [«sum»]=«word»\n# )\n)",
        "declare -a y=(«word» «word»)",
        "export x=«word»",
        ">f «m» 2>&1",
        "«m» <<<«word»",
        "«m» {fd}>f 3<&-",
        "«m» < <(«list») > >(«m»)",
        "( «list» )",
        "((«m»); «m»)",
        "{ «list»; }",
        "{ «list»\n} >f«word»",
        "if «list»; then «list»; fi",
        "if ! «m»; then «m»; elif «list»\nthen «list»; else «m»; fi",
        "for i in «word» 1; do «list»; done",
        "for ((i = «sum»; i < 1; i++)) { «list»; }",
        "while «list»; do «m»; break; done",
        "until ! «m»; do «list»; break; done",
        "select i in «word» 1; do «list»; break; done <<<1",
        "case «word» in «word»|*) «list» ;; esac",
        "case a in (a) «list» ;& b) «m» ;;& *) «list»\nesac",
        "«name»() { «list»; }; «name»",
        "function «name» ( «list» ); «name»",
        "[[ «word» == «word» || -n «word» ]]",
        "[[ a =~ ^(«word»| b)$ && ( a < «word» ) ]]",
        "[[ a == @(«word»|b) ]]",
        "((«sum»))",
        "{ coproc «m» «word»; wait; }",
        "{ coproc C { «list»; }; wait; }",
    ],
    "word": [
        "a",
        "«word»«word»",
        '"«double»"',
        '"«double»"',
        '$"«double»"',
        "'$(«m»)'",
        "'\"'",
        "$'\\'$(«m»)'",
        "\\'",
        "\\`«m»\\`",
        "a#",
        "{a,b}",
        "<(«list»)",
        *_SUBSTITUTIONS,
    ],
    "double": ["a", "«double»«double»", "'«double»'", "\\$(«m»)", '\\"', "\\\\", " # ) ", *_SUBSTITUTIONS],
    "body": ["a", "«double»", "«double»\n«body»", '"«double»', "'«double»", "a\\\n«body»"],
    "sum": [
        "0",
        "«sum»+«sum»",
        "(«sum»)",
        " 0 << 1 ",
        "0$(«list»)",
        "0`«m»`",
        "'$(«m»)'",
        '"0$(«m»)"',
        "a[«sum»]",
    ],
}

# Text that is data to the parser, and that bash runs later.
LATE = [
    "eval '«'list»'",
    'eval "«"list»"',
    "sh -c '«m»; «m»'",
    "bash -c '«'list»'",
    "bash <<'«name»'\n«list»\n«name»\n:",
    "bash <<<'«'list»'",
    "echo '«m»' | bash",
    "trap '«'list»' EXIT",
    "trap -- '«m»' DEBUG; :",
    "shopt -s expand_aliases; alias «name»='«m»'\n«name»",
    "shopt -s expand_aliases; BASH_ALIASES[echo]=«m»\necho",
    "PS4='$(«m»)'; set -x; :; set +x",
    "PS4='\\044(«m»)'; set -x; :; set +x",
    "x='$(«m»)'; : ${x@P}",
    "x='a[$(«m»)]'; : $((x))",
    "x='a[$(«m»)]'; ((x))",
    "x='a[$(«m»)]'; : ${a[x]}",
    "x='a[$(«m»)]'; : ${!x}",
    "x='a[$(«m»)]'; : ${v:x}",
    "x='a[$(«m»)]'; [[ $x -eq 0 ]]",
    "x='a[$(«m»)]'; let x",
    "x='a[$'; x+='(«m»)]'; : $((x))",
    "x=('a[$(«m»)]'); : $((x))",
    "for x in 'a[$(«m»)]'; do : $((x)); done",
    "read -r x <<<'a[$(«m»)]'; : $((x))",
    "printf -v x 'a[\\x24(«m»)]'; : $((x))",
    "set -- 'a[$(«m»)]'; : $(($1))",
    ": 'a[$(«m»)]'; : $((_))",
    ": $(($(echo 'a[$(«m»)]')))",
    "RANDOM='a[$(«m»)]'",
    "OPTIND='a[$(«m»)]'",
    "BASHPID+='a[$(«m»)]'",
    "for SECONDS in 'a[$(«m»)]'; do :; done",
    "shopt -s expand_aliases; declare -n r=BASH_ALIASES; r[echo]=«m»\necho",
    "[[ 'a[$(«m»)]' -eq 0 ]]",
    "[[ -v 'a[$(«m»)]' ]]",
    "test -v 'a[$(«m»)]'",
    "[ -v 'a[$(«m»)]' ]",
    "printf -v 'a[$(«m»)]' x",
    "read 'a[$(«m»)]' <<<x",
    "unset 'a[$(«m»)]'",
    "let 'a[$(«m»)]'",
    "declare 'a[$(«m»)]=1'",
    "declare -i n='a[$(«m»)]'",
    "declare -i n; n='a[$(«m»)]'",
    "declare -a y='($(«m»))'",
    "declare -n r='a[$(«m»)]'; : $r",
    "a=([\\$\\(«m»\\)]=1)",
    "echo >&'f$(«m»)'",
    "mapfile -C «m» -c 1 <<<x",
    "compgen -W '$(«m»)'",
    "compgen -C «m»",
    "jobs -x «m»",
    "read -r x <<<'($(«m»))'; declare a=$x",
    "«name»() { local y; y=(); local y=$1; }; «name» '($(«m»))'",
    "command «m»",
    "builtin eval «m»",
    "(exec «m»)",
    "source <(echo «m»)",
    "x=«m»; $x",
    "{«m»,a}",
    "x=${u-'a[$(«m»)]'}; : $((x))",
    "a=([${u-\\$(«m»)}]=1)",
    "«m» 'a[$(«m»)]'; : $((_))",
    "echo 'a[$(«m»)]' >f; read -r x <f; : $((x))",
    "declare a['$(«m»)']=1",
    "getopts a: o -a 'a[$(«m»)]'; : $((OPTARG))",
    ": & wait -n -p 'a[$(«m»)]'",
    "«name»() { : $(($1)); }; «name» 'a[$(«m»)]'",
    "BASH_ENV='$(«m»)' bash -c :",
    "bash -c ': $(($1))' _ 'a[$(«m»)]'",
    "set -o history; history -s «m»; history -s :; fc -s m",
    ": ${x:=a[\\$\\(«m»\\)]}; : $((x))",
    "[[ 'a[$(«m»)]' =~ .* ]]; : $((BASH_REMATCH))",
    "x=a[{$,}; for y in a[{$,$}; do z=$y'(«m»)]'; : $((z)); done",
    "bash -c 'set -o history -H\n: «m»\n!$'",
    'set -o posix\n: "${u:-\'}"; «m»; : "\'}"',
    'set ${u:--o posix}\n: "${u:-\'}"; «m»; : "\'}"',
    'shopt -o -s "${u:-posix}"\n: "${u:-\'}"; «m»; : "\'}"',
    "sh -c '((«m»))'",
    "sh -c '[[ a || «m» ]]'",
    "sh -c ': &>f «m»'",
    "sh -c \": \\$'\\\\'; «m» #'\"",
]

_HOLE = re.compile(r"«([`'\"]?)(\w+)»")
_ESCAPES = {
    "": lambda text: text,
    "`": lambda text: re.sub(r"[\\`]", r"\\\g<0>", text),
    '"': lambda text: re.sub(r'[\\`$"]', r"\\\g<0>", text),
    "'": lambda text: text.replace("'", "'\\''"),
}
NOISE = [*"'\"`\\$(){}[]#;|&<>\n\t =!-", *["\\\n"] * 6, "$(", "${", "$'", "))", "((", "<<", '""', "\x01"]


def generate(pick, rules=RULES, start="«list»", size=14):
    """Expand `start`, with `pick(n)` choosing a number below n. After `size` choices it takes the first."""
    used = {"m": 0, "name": 0, "choices": 0}

    def fresh(kind):
        used[kind] += 1
        return used[kind] - 1

    def expand(template):
        name = f"N{fresh('name')}"

        def fill(hole):
            escape, kind = hole.groups()
            if kind == "name":
                return name
            if kind == "m":
                return f"m{fresh('m') % MARKERS}"
            choice = pick(len(rules[kind])) if fresh("choices") < size else 0
            return _ESCAPES[escape](expand(rules[kind][choice]))

        return _HOLE.sub(fill, template)

    return expand(start)


def mutate(pick, text):
    """Insert or drop a few characters, to reach the corners that no grammar thinks of."""
    for _ in range(1 + pick(3)):
        at = pick(len(text) + 1)
        text = text[:at] + (NOISE[pick(len(NOISE))] + text[at:] if pick(4) else text[at + 1 :])
    return text


@st.composite
def lines(draw, *, noisy=False, **options):
    pick = draw(st.randoms(use_true_random=True)).randrange
    text = generate(pick, **options)
    return mutate(pick, text) if noisy else text


class Bench:
    """Real bash, with marker programs that record how they were started."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.bin = folder / "bin"
        self.bin.mkdir()
        self._script("marker", 'echo "$VIA${0##*/}" >>"$MARKER_LOG"')
        self._script("via", 'VIA=via: exec "$@"')
        for number in range(MARKERS):
            (self.bin / f"m{number}").symlink_to("marker")
        for shell in ("bash", "sh"):
            (self.bin / shell).symlink_to(shutil.which(shell))

    def _script(self, name, body):
        (self.bin / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.bin / name).chmod(0o755)

    def run(self, text):
        """Return the markers that ran."""
        with tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True) as scratch:
            log = Path(scratch, "log")
            log.touch()
            environment = {"PATH": str(self.bin), "HOME": scratch, "MARKER_LOG": str(log), "FUNCNEST": "4"}
            with subprocess.Popen(
                [self.bin / "bash", "--norc", "-c", "v=abc a=(0 0)\n" + text],
                cwd=scratch,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,  # it closes when the last background marker has ended
                start_new_session=True,
            ) as bash:
                try:
                    bash.communicate(timeout=2)
                except subprocess.TimeoutExpired:  # noise can take the `break` out of a loop
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(bash.pid, signal.SIGKILL)
            return set(log.read_text().split())
