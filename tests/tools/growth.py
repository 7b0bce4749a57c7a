"""The figures of docs/limits.md: `python -m tests.tools.growth [refused]`. It takes a few minutes.

Each is the median of three whole processes, with no service, under a cap on the address space.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile

from tests.agents.hooks import payload_of
from tests.project import Project, python

MB = 1 << 20
FILE = "input"


def heredoc(size):
    return "wc -c <<'END'\n" + ("x" * 63 + "\n") * (size // 64) + "END\n"


def rules(count):
    return f"[rules]\nallow = {[f't{n % 100} s{n} *' for n in range(count)]}"


def history(count):
    return "".join(f"git -C d{n} status && go test ./p{n} | tail -5\n" for n in range(count))


def payload(line):
    return json.dumps(payload_of("claude", "Bash", {"command": line}, "/"))


CHECK, RUN = ["check", "--file", FILE], ["run", "--file", FILE]
LOAD = ["check", "--policy", FILE, "ls"]
GROWING = [
    ("`check` of a heredoc, bytes", CHECK, heredoc, (10_000, 100_000, 1_000_000)),
    ("`run` of a heredoc, bytes", RUN, heredoc, (10_000, 100_000, 1_000_000)),
    ("`check`, arguments", CHECK, lambda n: "ls" + " file.text" * n, (1000, 10_000, 100_000)),
    ("`check`, commands", CHECK, lambda n: "grep -n foo src/file.txt;" * n, (400, 4000, 40_000)),
    ("`check`, the shortest commands", CHECK, lambda n: "true;" * n, (2000, 20_000, 200_000)),
    ("`check`, levels of `$( )`", CHECK, lambda n: "echo $(" * n + "a" + ")" * n, (1, 10, 100)),
    ("`check`, rules", LOAD, rules, (100, 1000, 10_000)),
    ("`rules test`, rules", ["rules", "test", "--policy", FILE], rules, (100, 1000, 10_000)),
    ("`rules replay`, distinct lines", ["rules", "replay", FILE], history, (200, 2000, 20_000)),
]
REFUSED = [
    ("a line of 3 MB", CHECK, lambda: "a;" * (3 * MB // 2)),
    ("100,000 levels of `$( )`", CHECK, lambda: "$(" * 100_000 + ")" * 100_000),
    ("200 levels of `$( )`, after 200,000 commands", CHECK, lambda: "a;" * 200_000 + "$(" * 200 + ")" * 200),
    ("1,000,000 commands", CHECK, lambda: "a;" * 1_000_000),
    ("100,000 `env -i` before a command", CHECK, lambda: "env -i " * 100_000 + "a"),
    ("400,000 `eval` before a command", CHECK, lambda: "eval " * 400_000 + "a"),
    ("200,000 `cd` into ever deeper folders", CHECK, lambda: "cd a;" * 200_000),
    ("a value of 4 KB, expanded 900,000 times", CHECK, lambda: f"x={'a' * 4000}; echo " + "$x" * 900_000),
    ("200,000 words of `{1..1000}`", CHECK, lambda: "echo" + " {1..1000}" * 200_000),
    ("20,000 `echo {1..9}`", CHECK, lambda: "echo {1..9};" * 20_000),
    ("50,000 `git $a $b`", CHECK, lambda: "git $a $b;" * 50_000),
    ("50,001 rules", LOAD, lambda: rules(50_001)),
    ("400,000 rules", LOAD, lambda: rules(400_000)),
    ("a policy of 9 MB", LOAD, lambda: "#" * 9 * MB),
    ("a `--batch` row of 17 MB", ["check", "--batch"], lambda: json.dumps({"command": "a" * 17 * MB})),
    ("a hook payload of 17 MB", ["hook", "claude"], lambda: payload("a" * 17 * MB)),
]
# Run inside a sandbox, against its own proxy. It prints the seconds from connecting to the status line.
PROXY_CLIENT = """
import os, socket, sys, time, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["http_proxy"])
idle, size, status = map(int, sys.argv[1:])
held = [socket.create_connection((proxy.hostname, proxy.port)) for _ in range(idle)]
start = time.monotonic()
link = socket.create_connection((proxy.hostname, proxy.port))
link.sendall(b"a" * size)
assert int(link.recv(100).split()[1]) == status
print(time.monotonic() - start)
"""
REFUSED_BY_PROXY = [
    ("proxy headers of 16 MB", 0, 16 * MB, 431),
    ("the proxy's 1,025th connection", 1024, 0, 503),
]


def write(project, make, *size):
    """In a child, since a process's peak memory is handed down to those that it starts."""
    if (child := os.fork()) == 0:
        project.write(FILE, make(*size))
        os._exit(0)
    os.waitpid(child, 0)


def measure(project, args, statuses):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (768 * MB, 768 * MB))

    usages = []
    for _ in range(3):
        with open(project.path(FILE)) as file:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = project.spawn(*args, stdin=file, preexec_fn=cap, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode in statuses, (args, process.returncode)
        usages.append(usage)
    seconds = statistics.median(usage.ru_utime + usage.ru_stime for usage in usages)
    return f"{seconds:.2f} s, {statistics.median(usage.ru_maxrss for usage in usages) / 1024:.0f} MB"


def measure_proxy(project, *words):
    def files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))

    line = " ".join([python(PROXY_CLIENT), *map(str, words)])
    return f"{statistics.median(float(project.ok(line, preexec_fn=files)) for _ in range(3)):.2f} s"


def main(refusals_only):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root:
        project = Project(root, service=False)
        write(project, lambda: "ls")
        print(f"| `check ls` | {measure(project, CHECK, [0])} |", flush=True)
        for name, args, make, sizes in () if refusals_only else GROWING:
            cells = []
            for size in sizes:
                write(project, make, size)
                cells.append(f"{size:,}: {measure(project, args, [0])}")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        for name, args, make in REFUSED:
            write(project, make)
            status = 1 if args is CHECK else 2 if args is LOAD else 0
            print(f"| {name} | {measure(project, args, [status])} |", flush=True)
        for name, *words in REFUSED_BY_PROXY:
            print(f"| {name} | {measure_proxy(project, *words)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] == ["refused"])
