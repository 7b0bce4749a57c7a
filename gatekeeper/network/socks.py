"""SOCKS5 (RFC 1928) with a user name and password (RFC 1929). Pure functions of bytes.

Each parser returns what it read and the bytes after it, or None while the message is incomplete.
"""

from ipaddress import ip_address

from gatekeeper.network.addresses import as_address, normalise_host

VERSION = 5
NO_AUTHENTICATION, PASSWORD, NO_METHOD = 0, 2, 0xFF
SUCCEEDED, FAILED, NOT_ALLOWED, UNREACHABLE, BAD_COMMAND, BAD_ADDRESS_TYPE = 0, 1, 2, 4, 7, 8
CONNECT = 1
_IPV4, _NAME, _IPV6 = 1, 3, 4


class SocksError(Exception):
    """A malformed message, and the reply code that answers it."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)
        self.code = code


def _counted(data: bytes) -> tuple[bytes, bytes] | None:
    if not data or len(data) <= data[0]:
        return None
    return data[1 : 1 + data[0]], data[1 + data[0] :]


def _after_version(data: bytes, version: int) -> bytes:
    if data and data[0] != version:
        raise SocksError(FAILED, "not a SOCKS5 message")
    return data[1:]


def parse_greeting(data: bytes) -> tuple[bytes, bytes] | None:
    """The methods that a client offers."""
    return _counted(_after_version(data, VERSION))


def parse_credentials(data: bytes) -> tuple[tuple[bytes, bytes], bytes] | None:
    user = _counted(_after_version(data, 1))
    password = user and _counted(user[1])
    return ((user[0], password[0]), password[1]) if user and password else None


def parse_status(data: bytes) -> tuple[int, bytes] | None:
    """A server's choice of method, or its verdict on credentials."""
    return (data[1], data[2:]) if len(data) >= 2 else None


def parse_request(data: bytes) -> tuple[tuple[str, int], bytes] | None:
    """The normalised host and the port of a CONNECT."""
    parsed = _addressed(data)
    if parsed is None:
        return None
    address, port, rest = parsed
    if data[1] != CONNECT:
        raise SocksError(BAD_COMMAND, "only CONNECT is supported")
    if port == 0:
        raise SocksError(FAILED, "port 0 cannot be reached")
    try:
        host = normalise_host(address.decode() if data[3] == _NAME else str(ip_address(address)))
    except ValueError as error:
        raise SocksError(FAILED, f"not a valid host: {error}") from None
    return (host, port), rest


def parse_reply(data: bytes) -> tuple[int, bytes] | None:
    parsed = _addressed(data)
    return parsed and (data[1], parsed[2])


def _addressed(data: bytes) -> tuple[bytes, int, bytes] | None:
    if len(_after_version(data, VERSION)) < 3:
        return None
    if data[3] not in (_IPV4, _NAME, _IPV6):
        raise SocksError(BAD_ADDRESS_TYPE, "unknown type of address")
    length = {_IPV4: b"\x04", _NAME: b"", _IPV6: b"\x10"}[data[3]]
    field = _counted(length + data[4:])
    if field is None or len(field[1]) < 2:
        return None
    address, rest = field
    return address, int.from_bytes(rest[:2]), rest[2:]


def credentials(user: bytes, password: bytes) -> bytes:
    if max(len(user), len(password)) > 255:
        raise SocksError(FAILED, "SOCKS5 credentials are at most 255 bytes long")
    return b"\x01%c%s%c%s" % (len(user), user, len(password), password)


def request(host: str, port: int) -> bytes:
    address = as_address(host)
    if address is None:
        field = bytes([_NAME, len(host)]) + host.encode()
    else:
        field = bytes([_IPV4 if address.version == 4 else _IPV6]) + address.packed
    return bytes([VERSION, CONNECT, 0]) + field + port.to_bytes(2)


def reply(code: int) -> bytes:
    return bytes([VERSION, code, 0, _IPV4]) + bytes(6)
