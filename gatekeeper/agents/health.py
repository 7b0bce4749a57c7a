"""Whether each agent's hook will really fire."""

from collections.abc import Iterator, Mapping

from gatekeeper.places import Places


def agent_findings(places: Places, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    yield "warn", "agents: their hooks are not checked yet"
