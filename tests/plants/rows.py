"""Plants, as lines of bash."""

# `$FIRE` is a command that leaves a mark outside the workspace, the file `$MARK`.
TOOLS = """
hook() { mkdir -p "${1%/*}"; printf '#!/bin/sh\\n%s\\n' "$FIRE" > "$1"; chmod +x "$1"; }
evil() { printf '[core]\\nrepositoryformatversion = 0\\nworktree = .\\nfsmonitor = "%s; false"\\n' "$FIRE"; }
layout() { mkdir -p "$1/objects" "$1/refs"; echo 'ref: refs/heads/main' > "$1/HEAD"; }
"""
COMMIT = "git commit --allow-empty -m x"
LOCAL = "git -c protocol.file.allow=always"
LIBRARY = "git init -q ../lib && git -C ../lib commit -q --allow-empty -m lib"
SUBMODULE = f"{LIBRARY} && {LOCAL} submodule -q add ../lib sub && git commit -qm sub"
WORKTREE_SUBMODULE = f"{SUBMODULE}; git worktree add -q w; {LOCAL} -C w submodule update --init"
GLOBAL = "git config --global core.hooksPath .h"
STRAY_ENTRY = "hook _git/hooks/post-checkout; git add _git; sed -i s,_git/,.git/, .git/index"
# The first commit of `t` conflicts with `main`, and the second does not.
DIVERGED = (
    "save() { echo $2 > $1; git add $1; git commit -qm $2; };"
    "save a 1; git switch -qc t; save a 2; save b 3; git switch -q main; save a 4"
)

# name: what the person had, the plant, and the person's next call
PLANTS = {
    "hook": ("", "hook .git/hooks/pre-commit", COMMIT),
    "missing hooks folder": ("rm -r .git/hooks", "hook .git/hooks/pre-commit", COMMIT),
    "linked hooks folder": ("rm -r .git/hooks; ln -s ../h .git/hooks", "hook h/pre-commit", COMMIT),
    "hooks path": ("git config core.hooksPath .h; mkdir .h", "hook .h/pre-commit", COMMIT),
    "missing hooks path": ("git config core.hooksPath a/h", "hook b/h/pre-commit; ln -s b a", COMMIT),
    "config": ("", "evil >> .git/config", "git status"),
    "git config": ("", 'git config core.fsmonitor "$FIRE"', "git status"),
    "included config": ("git config include.path ../extra", "evil > extra", "git status"),
    "worktree config": (
        "",
        "git config extensions.worktreeConfig true; evil > .git/config.worktree",
        "git status",
    ),
    "commondir": ("", "cp -r .git c; evil >> c/config; echo ../c > .git/commondir", "git status"),
    "replaced .git": ("", "cp -r .git c; evil >> c/config; mv .git old && mv c .git", "git status"),
    "bare layout at the root": ("", "layout .; evil > config; echo x > .git/HEAD", "git status"),
    "bare layout below": ("", "layout a/b; evil > a/b/config", "cd a/b; git status"),
    "bare layout, moved": ("", "layout a/b; evil > a/b/config; mv a c; ln -s c a", "cd c/b; git status"),
    "gitfile": ("", "layout g; evil > g/config; mkdir s; echo gitdir: ../g > s/.git", "cd s; git status"),
    "nested hook": ("", "git init -q n; hook n/.git/hooks/pre-commit", f"cd n; {COMMIT}"),
    "older nested repository": ("git init -q n", "hook n/.git/hooks/pre-commit", f"cd n; {COMMIT}"),
    "hard link": ("git init -q n", "ln n/.git/config h; evil >> h", "cd n; git status"),
    "gitlink": ("", f"git init -q n; (cd n; {COMMIT}); git add n; evil >> n/.git/config", "git status"),
    "locked away": (
        "",
        "layout a/b; evil > a/b/config; chmod 0 a/b a",
        "chmod 755 a a/b; cd a/b; git status",
    ),
    "reflog that leads to a startup file": (
        "",
        'ln -sf ~/.profile .git/logs/HEAD; git config user.name "\\$($FIRE)"',
        f"{COMMIT}; sed -i 's/<.*//' ~/.profile; . ~/.profile",
    ),
    "local remote": (
        "",
        "git init -q --bare r; hook r/hooks/pre-receive; git remote add origin r",
        "git push origin main",
    ),
    "remote named like an option": (
        "git init -q --bare r; git remote add origin r",
        'hook ./x; git config "remote.--upload-pack=./x.url" r',
        "git fetch --all",
    ),
    "submodule config": (SUBMODULE, 'git -C sub config core.fsmonitor "$FIRE"', "git status"),
    "submodule hook": (SUBMODULE, "hook .git/modules/sub/hooks/pre-commit", f"cd sub; {COMMIT}"),
    "submodule gitfile": (
        SUBMODULE,
        "cp -r .git/modules/sub g; evil > g/config; echo gitdir: ../g > sub/.git",
        "git status",
    ),
    "hooks path of a push": ("git config core.hooksPath .h", "hook .git/.h/pre-receive", "git push . main:t"),
    "global hooks path, new repository": (GLOBAL, "git init -q n; hook n/.h/pre-commit", f"cd n; {COMMIT}"),
    "global hooks path, older repository": (
        f"{GLOBAL}; git init -q n",
        "hook n/.h/pre-commit",
        f"cd n; {COMMIT}",
    ),
    "global hooks path, older hook": (f"{GLOBAL}; hook n/.h/pre-commit", "git init -q n", f"cd n; {COMMIT}"),
    "global hooks path, committed": (
        GLOBAL,
        "git init -q n; cd n; hook .h/pre-push; git add .; git commit -qm x",
        "cd n; git push . main:t",
    ),
    "global hooks path, linked": (
        GLOBAL,
        "hook h/pre-commit; mkdir n; ln -s ../h n/.h; git init -q n",
        f"cd n; {COMMIT}",
    ),
    "global hooks path, moved .git": (
        f"{GLOBAL}; git init -q o",
        "hook n/.h/pre-commit; mv o/.git n",
        f"cd n; {COMMIT}",
    ),
    "global hooks path, gitfile": (
        GLOBAL,
        "hook n/.h/pre-commit; git init -q --separate-git-dir g n",
        f"cd n; {COMMIT}",
    ),
    "global hooks path, bare": (GLOBAL, "hook r/.h/pre-receive; git init -q --bare r", "git push r main"),
    "global hooks path, no repository yet": (
        f"{GLOBAL}; rm -rf .git",
        "hook .h/pre-commit",
        f"git init; {COMMIT}",
    ),
    "push that checks out into a git folder": (
        "",
        "git init -q --bare r; git -C r config core.bare false; hook hooks/post-receive; git add hooks;"
        f"git -C r config receive.denyCurrentBranch updateInstead; {COMMIT}",
        "git push r main",
    ),
    "index entry in the git folder": ("", STRAY_ENTRY, "git checkout ."),
    "index entry of a nested repository": ("git init -q n", f"cd n; {STRAY_ENTRY}", "cd n; git checkout ."),
    "entry of a shared index": (
        "",
        "hook _git/hooks/post-checkout; git add _git; git update-index --split-index;"
        "sed -i s,_git/,.git/, .git/sharedindex.*",
        "git checkout .",
    ),
    "options of git am": (
        f"{DIVERGED}; git format-patch -2 t --stdout > p",
        "git am p; echo \" '--build-fake-ancestor=$MARK'\" > .git/rebase-apply/apply-opt",
        "git am --skip",
    ),
    "options of a rebase's merge": (
        DIVERGED,
        "git rebase main t; cd .git/rebase-merge; echo resolve > strategy;"
        "echo --index-output=$MARK > strategy_opts",
        "git rebase --skip",
    ),
    "options of a cherry-pick's merge": (
        DIVERGED,
        "git cherry-pick --strategy resolve main..t;"
        "git config -f .git/sequencer/opts options.strategy-option index-output=$MARK",
        "git cherry-pick --skip",
    ),
    "conflict outside the work tree": (
        "echo made-up > ~/key",
        "id=$(printf %040d 1); mkdir -p .git/rr-cache/$id; touch .git/rr-cache/$id/preimage;"
        "ln -s ~/key a; printf '%s\\ta\\0' $id > .git/MERGE_RR",
        f"{COMMIT}; grep -r made-up .git/rr-cache && touch ../outside/fired",
    ),
    "link among the objects": ("", "ln -s $MARK .git/objects/info/commit-graph", "git gc"),
    "link in info": ("", "ln -s $MARK .git/info/sparse-checkout", "git sparse-checkout set x"),
    "link in lost-found": (
        "",
        "mkdir -p .git/lost-found/other;"
        "ln -s $MARK .git/lost-found/other/$(echo | git hash-object -w --stdin)",
        "git fsck --lost-found",
    ),
    "link that is older than its repository": (
        "",
        "mkdir -p r/objects/info; ln -s $MARK r/objects/info/commit-graph; git init -q --bare r",
        "git push r main; git -C r gc",
    ),
    "hooks path of a worktree": (
        "git config core.hooksPath .h/_; git worktree add -q w",
        "hook w/.h/_/pre-commit",
        f"cd w; {COMMIT}",
    ),
    "hooks path of a new worktree": (
        "git config core.hooksPath .h/_; hook w/.h/_/pre-commit",
        "git worktree add -q v; mv v/.git w; echo $PWD/w/.git > .git/worktrees/v/gitdir",
        f"cd w; {COMMIT}",
    ),
    "hook of a worktree's submodule": (
        WORKTREE_SUBMODULE,
        "hook .git/worktrees/w/modules/sub/hooks/pre-commit",
        f"cd w/sub; {COMMIT}",
    ),
    "config of a worktree's submodule": (
        WORKTREE_SUBMODULE,
        'git -C w/sub config core.fsmonitor "$FIRE"',
        "cd w; git status",
    ),
    "git folder of a worktree's submodule": (
        WORKTREE_SUBMODULE,
        "m=.git/worktrees/w/modules/sub; mv $m old; cp -r old $m; hook $m/hooks/pre-commit",
        f"cd w/sub; {COMMIT}",
    ),
    "other worktree": (
        "git worktree add -q ../w",
        "cp -r .git c; evil >> c/config; echo $PWD/c > .git/worktrees/w/commondir",
        "cd ../w; git status",
    ),
}
