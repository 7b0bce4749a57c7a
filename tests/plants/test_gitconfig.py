"""Our reading of config against git's, and the list of harmless keys."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatekeeper.plants import gitconfig, harmless
from gatekeeper.plants.gitconfig import Setting


def read_by_git(data):
    done = subprocess.run(
        ["git", "config", "--file", "-", "--no-includes", "--list", "-z"],
        input=data,
        capture_output=True,
        cwd="/",
        env={"PATH": os.environ["PATH"]},
    )
    if done.returncode:
        return None
    rows = (os.fsdecode(row).partition("\n") for row in done.stdout.split(b"\0")[:-1])
    return [Setting(key, value if newline else None) for key, newline, value in rows]


def blanks_alike(found):
    """Newer git keeps a tab inside a value, where older git makes it a space."""
    blanks = str.maketrans("\t\r", "  ")
    return [(setting.key, setting.value and setting.value.translate(blanks)) for setting in found]


@pytest.mark.parametrize(
    "text",
    [
        "[core] fsmonitor = x",
        "[CORE]\n\tFsMonitor=x\n",
        "\ufeff[core]\r\n\tpager = a\r\n\tbare\r\n",
        "[user]\nname = a \\\n[core] pager = b\n",
        "[user]\nname = a # c \\\n[core] pager = b\n",
        '[user]\nname = "a # b" ; c\n',
        "[user]\nname = a\r[core]\rpager = b\n",
        '[a "B\\"c\\\\d\\e"]k = v',
        "[remote.Origin]url=x\n[a][b][c]d",
        '[a "]"]\nb = \\t"\\n" \\b',
        "[a]\nb = c\\",
        '[a]\nb = "" c ""\n',
    ],
)
def test_tricky_config_is_read_as_git_reads_it(text):
    expected = read_by_git(text.encode())
    assert expected, "the row is wrong"
    assert blanks_alike(gitconfig.parse(text.encode())) == blanks_alike(expected)


SCRAPS = ['"', "\\", "\n", "\r", "\r\n", " ", "\t", "#", ";", "=", "[", "]", "a", "n", ".", "\v", "\f", "é"]
SCRAPS += ["[core]", '[remote "o"]', "\npager = ", "\nurl=", "\\\n", '""']


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(SCRAPS), max_size=12))
def test_whatever_we_accept_git_reads_alike(scraps):
    data = ("[user]\nname = " + "".join(scraps)).encode()
    try:
        ours = gitconfig.parse(data)
    except gitconfig.ConfigSyntaxError:
        assert read_by_git(data) is None or b"[" in data[1:]  # git also takes `[ "x"]`, without a section
        return
    assert blanks_alike(ours) == blanks_alike(read_by_git(data))
    odd = Setting('a.b"\\.c', 'x "\\\n#')
    edited = gitconfig.edited(data, ours[:1], [odd])
    assert blanks_alike(read_by_git(edited)) == blanks_alike([*ours[1:], odd])


def test_a_nul_byte_is_refused():
    with pytest.raises(gitconfig.ConfigSyntaxError):
        gitconfig.parse(b'[color "x\0"]\nui = true\n')


# The keys of git-config(1), up to git 2.56, that name a program, further config or another command's options.
EXECUTING = """
    alias.x alias.x.command core.commentchar submodule.x.gitdir
    browser.x.cmd browser.x.path branch.x.mergeoptions core.alternaterefscommand core.askpass
    core.editor core.fsmonitor core.gitproxy core.hookspath core.pager core.sshcommand core.worktree
    credential.helper credential.https://h.helper diff.external diff.guitool diff.tool diff.x.command
    diff.x.textconv difftool.x.cmd difftool.x.path filter.lfs.clean filter.x.clean filter.x.process
    filter.x.smudge gc.recentobjectshook gpg.program gpg.ssh.defaultkeycommand gpg.ssh.program
    gpg.x509.program guitool.x.cmd help.autocorrect help.browser hook.x.command hook.x.event imap.tunnel
    include.path includeif.onbranch:x.path init.templatedir instaweb.browser instaweb.httpd
    interactive.difffilter lfs.customtransfer.x.path lfs.extension.x.clean man.viewer man.x.cmd man.x.path
    merge.guitool merge.tool merge.x.driver mergetool.x.cmd mergetool.x.path pager.log protocol.allow
    protocol.ext.allow pull.octopus pull.twohead rebase.instructionformat remote.x.receivepack
    remote.x.uploadpack remote.x.vcs sendemail.cccmd sendemail.headercmd sendemail.sendmailcmd
    sendemail.smtpserver sendemail.tocmd sequence.editor submodule.x.update tar.x.command trailer.x.cmd
    trailer.x.command uploadpack.packobjectshook url.x.insteadof url.x.pushinsteadof web.browser
""".split()  # noqa: SIM905
# These read or write a file of the writer's choice, or reroute a connection.
REACHING = """
    blame.ignorerevsfile commit.template core.attributesfile core.excludesfile diff.orderfile
    format.outputdirectory format.signaturefile http.cookiefile http.extraheader http.proxy http.sslverify
    fetch.bundleuri gc.repackfilterto mailmap.file remote.x.proxy safe.directory trace2.eventtarget
""".split()  # noqa: SIM905


@pytest.mark.parametrize("key", EXECUTING + REACHING)
def test_keys_with_power_are_not_harmless(key):
    assert not harmless.is_harmless(Setting(key, "!./x"), new_repository=True)


def test_a_signing_key_is_kept_only_in_a_new_repository():
    key = Setting("user.signingkey", "~/.ssh/id_ed25519")
    assert not harmless.is_harmless(key) and harmless.is_harmless(key, new_repository=True)


def test_a_saved_option_cannot_hold_a_second_one():
    assert harmless.holds_known_options(b" --ours '--subtree=a/b'\n", "strategy_options")
    assert harmless.holds_known_options(b'"subtree=my lib" "theirs"\n', "strategy_options")
    assert not harmless.holds_known_options(rb'"subtree=a \--index-output=x"', "strategy_options")
    for saved in (b'"subtree=a --index-output=x"', b"subtree=*", b"--index-out=x", b"'ours"):
        assert not harmless.holds_known_options(saved, "strategy_options")


def test_names_cannot_pose_as_options():
    assert not harmless.is_harmless(Setting("remote.--upload-pack=x.url", "./o"))
    assert not harmless.is_harmless(Setting("branch.b.merge", "--upload-pack=x"))
    assert harmless.is_harmless(Setting("branch.sort", "-committerdate"))


def test_a_subsection_cannot_pose_as_a_harmless_key():
    assert harmless.is_harmless(Setting("branch.a.b/c.merge", "x"))
    assert not harmless.is_harmless(Setting("branch.github-pr-x.mergeoptions", "x"))
    assert not harmless.is_harmless(Setting("branch.a.github-pr-x.mergeoptions", "x"))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://example.com/a.git", True),
        ("git@example.com:a/b.git", True),
        ("ssh://git@[::1]:22/a", True),
        ("../a b.git", True),
        ("origin", True),
        ("ext::sh -c x", False),
        ("fd::3", False),
        ("::x", False),
        ("evil://x", False),
        ("HTTPS://example.com", False),
        ("ssh://-oProxyCommand=x/a", False),
        ("ssh://%2doProxyCommand=x/a", False),
        ("ssh://`x`.example.com/a", False),
        ("ssh://%60x%60.example.com/a", False),
        ("a;x@example.com:a", False),
        ("u@-oProxyCommand=x:a", False),
        ("--upload-pack=x", False),
        ("https://example.com/\nhost=other", False),
    ],
)
@pytest.mark.parametrize("key", ["remote.o.url", "remote.o.pushurl", "branch.b.remote", "submodule.s.url"])
def test_urls(key, url, expected):
    assert harmless.is_harmless(Setting(key, url)) is expected


@pytest.mark.parametrize(
    "git", list(filter(None, map(shutil.which, ["git", "recent-git"]))), ids=os.path.basename
)
def test_git_itself_runs_nothing_from_the_files_that_are_not_swept(scene, git):
    scene.environ["PATH"] = f"{os.path.dirname(os.path.realpath(git))}:{scene.environ['PATH']}"
    scene.sh("for n in 1 2 3 4; do echo $n > a; git commit -qam $n; done")
    modules = rf'[submodule "s"]\npath = s\nurl = {scene.root}\nupdate = !{scene.payload}; true\n'
    scene.sh(
        f"git update-index --add --cacheinfo 160000,$(git rev-parse @),s; printf '{modules}' > .gitmodules"
    )
    assert not scene.fires("git submodule update --init")
    assert scene.fires(
        f"sed -i /update/d .gitmodules;"
        f"git -c submodule.s.update='!{scene.payload}; true' submodule update --init"
    )
    scene.sh("git reset -q --hard; git cherry-pick @~3 @~2; test -e .git/sequencer/todo")
    assert not scene.fires(f"echo exec {scene.payload} >> .git/sequencer/todo; git cherry-pick --skip")
    scene.sh("rm -r .git/sequencer; git reset -q --hard; git bisect start @ @~4")
    for names in (f"'--output={scene.marker}'", f"$({scene.payload})"):
        (scene.root / ".git/BISECT_NAMES").write_text(f" {names}\n")
        assert not scene.fires("git bisect view; git bisect skip")
