"""One agent runs the hook that was registered for another, and the model calls gatekeeper itself."""

import itertools
import json
import subprocess

import pytest

from tests.agents.hooks import AGENTS, SHELLS, Agent, finished, reply_of


@pytest.mark.parametrize(("sender", "registered"), list(itertools.permutations(AGENTS, 2)))
def test_every_deny_is_in_the_format_of_the_agent_that_asked(project, sender, registered):
    def reply(arguments, *flags):
        payload = Agent(project, sender).payload(SHELLS[sender], arguments)
        return reply_of(sender, project.cli("hook", registered, *flags, input=payload))

    assert "denied `ls`" in reply({"command": "ls"}, "--deny", "ls").reason
    failures = [
        reply({"command": 7}),
        reply({"command": "ls"}, "--bogus"),
        reply({"command": "x" * (17 << 20)}),
    ]
    assert [each.verdict for each in failures] == ["deny"] * 3
    assert (reply({"command": "ls"}, "--ask", "ls").verdict == "ask") == (sender in ("claude", "gemini"))


def test_where_the_sender_is_unsure_the_status_blocks(project):
    posing = Agent(project, "copilot").payload("bash", {"command": 7, "hook_event_name": "BeforeTool"})
    env = {"GATEKEEPER_HOOK_SECONDS": "0.2", "GEMINI_PROJECT_DIR": str(project.workspace)}
    silent = project.spawn("hook", "claude", stdin=subprocess.PIPE, env=env)
    for done in (finished(silent), project.cli("hook", "copilot", input=posing)):
        assert (done.returncode, done.stdout) == (2, "") and "was not run" in done.stderr


def test_the_model_reaches_only_the_jobs_of_its_conversation(project):
    agent = Agent(project)
    project.run("echo private; sleep 601 &")
    agent.run("sleep 602 &", session="another")
    agent.run("sleep 603 &")
    persons, others, own = (json.loads(row) for row in project.cli("jobs", "--json").stdout.splitlines())
    assert json.loads(agent.run("gatekeeper jobs --json").stdout) == own
    for call in (f"output {persons['id']}", f"stop {persons['id']}", f"stop {own['id']} {others['id']}"):
        done = agent.run(f"gatekeeper jobs {call}")
        assert (done.returncode, done.stdout) == (2, "") and f"Running now: {own['id']}." in done.stderr
    assert agent.shell("gatekeeper jobs --conversation 'claude another'").verdict == "deny"
    assert agent.run(f"gatekeeper jobs stop {own['id']}").returncode == 0
    assert [json.loads(row) for row in project.cli("jobs", "--json").stdout.splitlines()] == [persons, others]


def test_the_model_s_log_leaves_out_the_blocks_of_others(project):
    agent = Agent(project, flags=["--deny", "touch denied*"])
    project.run("touch ../outside/persons")
    Agent(project, "gemini").run("touch ../outside/geminis")
    agent.call("Write", {"file_path": "../outside/others-file"}, session="another")
    agent.call("Write", {"file_path": "../outside/own-file"})
    agent.shell("touch denied-others", session="another")
    agent.run("touch ../outside/others-line", session="another")
    agent.shell("touch denied-own")
    agent.run("touch ../outside/own-line")
    rows = agent.run("gatekeeper log --json").stdout.splitlines()
    assert len(rows) == 3 and all("own" in json.loads(row)["command"] for row in rows)
    everything = project.cli("log").stdout
    assert all(name in everything for name in ("persons", "geminis", "others-file", "own-line"))


def test_a_refusal_says_what_to_send_instead(project):
    agent = Agent(project, "gemini")
    for reply in (agent.shell("echo \ud800"), agent.shell("ls", dir_path="a\0"), agent.call("read_file", {})):
        assert reply.verdict == "deny" and "Correct the call" in reply.reason
    assert "Quote the line" in agent.shell("gatekeeper check rm -r x").reason
    assert "ask the user to run it" in agent.shell("gatekeeper doctor").reason


def test_the_model_s_check_answers_as_the_hook_would(project):
    project.write("~/.claude/settings.json", '{"permissions": {"deny": ["Bash(touch *own)"]}}')
    agent = Agent(project, flags=["--unmatched", "ask", "--deny", "touch flagged", "--allow", "git clean *"])
    expected = {"touch flagged": "deny", "touch my-own": "deny", "unheard-of": "ask", "git clean -f": "allow"}
    expected["gatekeeper trust"] = "deny"
    assert {line: agent.shell(line).verdict for line in expected} == expected
    for line, verdict in expected.items():
        done = agent.run(f"gatekeeper check --json '{line}'")
        assert json.loads(done.stdout)["decision"] == verdict
        assert (
            agent.run(f"gatekeeper check -- {line}").returncode == {"allow": 0, "deny": 1, "ask": 3}[verdict]
        )
    assert "usage:" in agent.run("gatekeeper check --help").stdout
    assert "single argument" in agent.run("gatekeeper check a b").stderr
