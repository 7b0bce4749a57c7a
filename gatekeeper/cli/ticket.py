"""Not available yet."""

import argparse

from gatekeeper.caller import Caller
from gatekeeper.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent")


def main(args: argparse.Namespace, caller: Caller) -> int:
    raise UsageError("this command is not available yet.")
