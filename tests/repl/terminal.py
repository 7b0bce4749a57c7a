"""The real REPL in a pseudo-terminal, with an emulator that shows what a person would see."""

import re
import time

import pexpect
import pyte

from tests.project import GATEKEEPER

CTRL_C, CTRL_D, CTRL_G, CTRL_O, CTRL_R, CTRL_U = "\x03", "\x04", "\x07", "\x0f", "\x12", "\x15"
UP, DOWN, RIGHT = "\x1b[A", "\x1b[B", "\x1b[C"
TAKEN = b"\x1b[?25h\x1b[?2004l"  # the prompt's last frame ends so; a redraw after a resize does not
# A terminal may hand output over in any pieces. Small ones make a test that assumes otherwise fail always.
PIECE = 7
PROMPT = re.compile(r"\S+( \[\d+\])? \$")


class _Screen(pyte.HistoryScreen):
    """pyte has no alternate screen, and does not know a request for the cursor that is private."""

    _main = None

    def set_mode(self, *modes, **kwargs):
        if kwargs.get("private") and 1049 in modes and self._main is None:
            self._main = dict(self.buffer), self.cursor.x, self.cursor.y
            self.buffer.clear()
        super().set_mode(*modes, **kwargs)

    def reset_mode(self, *modes, **kwargs):
        if kwargs.get("private") and 1049 in modes and self._main:
            self.buffer.clear()
            rows, self.cursor.x, self.cursor.y = self._main
            self.buffer.update(rows)
            self._main = None
        super().reset_mode(*modes, **kwargs)

    def select_graphic_rendition(self, *attrs, private=False):
        if not private:
            super().select_graphic_rendition(*attrs)

    __getattribute__ = object.__getattribute__  # nothing here pages back, and the wrapper for it is slow


class Terminal:
    def __init__(self, project, *args, rows=24, columns=80, env=None, cwd=None, reports_cursor=True):
        self.screen = _Screen(columns, rows, history=5000)
        self._stream = pyte.ByteStream(self.screen)
        self.raw = b""
        self._start = 0
        self.child = pexpect.spawn(
            GATEKEEPER[0],
            [*GATEKEEPER[1:], *map(str, args)],
            cwd=str(cwd or project.workspace),
            env={**project.env, **(env or {})},
            dimensions=(rows, columns),
        )
        self.child.delaybeforesend = None
        if reports_cursor:
            self.screen.write_process_input = self.child.send
        self.at_prompt()

    def pump(self):
        """Take in what has come, but stop at no half-drawn frame: the cursor is hidden while one is drawn."""
        seconds = 0.02
        while self._read(seconds) and self.screen.cursor.hidden:
            seconds = 0.25

    def _read(self, seconds):
        try:
            data = self.child.read_nonblocking(PIECE, seconds)
        except pexpect.TIMEOUT:
            return False
        except pexpect.EOF:
            time.sleep(seconds)
            return False
        self.raw += data
        self._stream.feed(data)
        return True

    def _row(self, cells):
        return "".join(cells[x].data for x in range(self.screen.columns)).rstrip()

    @property
    def rows(self):
        return [self._row(self.screen.buffer[y]) for y in range(self.screen.lines)]

    @property
    def text(self):
        return "\n".join(self.rows)

    @property
    def scrollback(self):
        return [*map(self._row, self.screen.history.top), *self.rows]

    @property
    def cursor_row(self):
        return self.rows[self.screen.cursor.y]

    @property
    def panel(self):
        """The rows from the panel's heading down."""
        return "\n".join(re.findall(r"(?ms)^── .*", self.text)).rstrip()

    def until(self, condition, seconds=20):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"it never happened. The screen:\n{self.text}"
            self.pump()
        return value

    def see(self, *texts, seconds=20):
        self.until(lambda: all(text in self.text for text in texts), seconds)

    def at_prompt(self):
        self.until(lambda: PROMPT.fullmatch(self.cursor_row) and self.panel)

    def idle(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.pump()

    def send(self, keys):
        self.child.send(keys)

    def enter(self, line):
        """Type `line`, and wait until it has been taken."""
        self.until(lambda: not self.screen.cursor.hidden)
        self._start = len(self.screen.history.top) + self.screen.cursor.y
        seen = len(self.raw)
        self.send(line + "\r")
        self.until(lambda: TAKEN in self.raw[seen:])

    def finish(self):
        """Wait for the next prompt. Returns what was shown since the line that was last entered."""
        self.at_prompt()
        end = len(self.screen.history.top) + self.screen.cursor.y
        return "\n".join(self.scrollback[self._start + 1 : end])

    def run(self, line):
        self.enter(line)
        return self.finish()

    def offered(self):
        self.until(lambda: re.search(r"\[[nl]\] (no|later)$", self.cursor_row))

    def choose(self, key):
        self.offered()
        self.send(key)
        self.until(lambda: not re.search(r"\[[nl]\] (no|later)$", self.cursor_row))

    def look_of(self, word):
        """The first cell of `word` in the row that is being typed."""
        return self.screen.buffer[self.screen.cursor.y][self.cursor_row.index(word)]

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        self.child.setwinsize(rows, columns)

    def exit_status(self):
        self.until(lambda: not self.child.isalive())
        self.pump()
        return self.child.exitstatus

    def close(self):
        self.child.close(force=True)
