"""One spelling for each host, and what kind of place an address is. Pure."""

import ipaddress
import unicodedata
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address

Address = IPv4Address | IPv6Address


class Scope(IntEnum):
    PUBLIC = 0
    PRIVATE = 1
    LOOPBACK = 2
    BANNED = 3


_RANGES = {
    Scope.BANNED: (
        "169.254.0.0/16",  # link-local, where most clouds hand out credentials
        "fe80::/10",
        "100.100.100.200/32",  # Alibaba Cloud
        "168.63.129.16/32",  # Azure's WireServer
        "192.0.0.192/32",  # Oracle Cloud Classic
        "fd00:ec2::/32",  # AWS
        "fd20:ce::254/128",  # Google Cloud
        "fd00:c1::a9fe:a9fe/128",  # Oracle Cloud
        "fd00:42::42/128",  # Scaleway
        "fd00:a9fe:a9fe::1/128",  # Akamai
    ),
    # Linux takes a connection to the unspecified address to the loopback.
    Scope.LOOPBACK: ("127.0.0.0/8", "0.0.0.0/32", "::1/128", "::/128"),
    # Listed here because `is_global` changes between patch releases of Python.
    Scope.PRIVATE: (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",  # carrier NAT, and Tailscale
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "224.0.0.0/3",  # multicast and reserved
        "64:ff9b:1::/48",
        "fc00::/7",
        "fec0::/10",
        "ff00::/8",
    ),
}
_NETWORKS = [(ipaddress.ip_network(text), scope) for scope, texts in _RANGES.items() for text in texts]

METADATA_NAMES = frozenset(
    {
        "api.metadata.cloud.ibm.com",
        "instance-data",
        "instance-data.ec2.internal",
        "metadata",
        "metadata.goog",
        "metadata.google.internal",
        "metadata.packet.net",
        "metadata.platformequinix.com",
        "metadata.tencentyun.com",
    }
)
_LABEL_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789-_")
# IDNA 2003 and 2008 give these different names, so a client could reach another host than we judged.
_AMBIGUOUS = frozenset("\u00df\u1e9e\u03c2\u200c\u200d")


def normalise_host(text: str) -> str:
    """A lower-case ASCII name without its final dot, or an address in its usual form without brackets."""
    if len(text) > 1024:
        raise ValueError("the name is too long")
    if ":" in text:
        return _ipv6(text[1:-1] if text.startswith("[") and text.endswith("]") else text)
    name = (text if text.isascii() else _punycode(text)).lower().removesuffix(".")
    if not name:
        raise ValueError("the host is missing")
    labels = name.split(".")
    if len(name) > 253 or not all(0 < len(label) < 64 for label in labels):
        raise ValueError("a part of the name is empty or too long")
    if not all(_LABEL_CHARACTERS.issuperset(label) for label in labels):
        raise ValueError("a name holds only letters, digits, dots, hyphens and underscores")
    last = labels[-1]
    is_number = last.isdigit() or (last.startswith("0x") and not last[2:].strip("0123456789abcdef"))
    return _ipv4(labels) if is_number else name


def _punycode(text: str) -> str:
    # Python's IDNA knows Unicode 3.2. Newer clients turn some later characters into plain ASCII.
    if _AMBIGUOUS.isdisjoint(text) and all(unicodedata.ucd_3_2_0.category(char) != "Cn" for char in text):
        try:
            return text.encode("idna").decode("ascii")
        except UnicodeError:
            pass
    raise ValueError("the name has no single ASCII form: write it as xn--")


def _ipv6(text: str) -> str:
    try:
        address = IPv6Address(text.partition("%")[0])
    except ValueError:
        raise ValueError("it is not an IPv6 address") from None
    return str(address.ipv4_mapped or address)


def _ipv4(labels: list[str]) -> str:
    """Read every form that inet_aton and browsers take: one to four parts, in decimal, octal or hex."""
    try:
        *leading, last = (_number(label) for label in labels)
    except ValueError:
        raise ValueError("it ends in a number but is not an IPv4 address") from None
    if len(leading) > 3 or any(part > 255 for part in leading) or last >= 256 ** (4 - len(leading)):
        raise ValueError("it ends in a number but is not an IPv4 address")
    return str(IPv4Address(last + sum(part << (24 - 8 * index) for index, part in enumerate(leading))))


def _number(label: str) -> int:
    digits, base = (label[2:] or "0", 16) if label[:2] == "0x" else (label, 8 if label[0] == "0" else 10)
    if digits.strip("0123456789abcdef"):  # int() would take a sign, an underscore or a second prefix
        raise ValueError(label)
    return int(digits, base)


def as_address(host: str) -> Address | None:
    """The address that the normalised `host` spells, or None for a name."""
    if ":" in host:
        return IPv6Address(host)
    return IPv4Address(host) if host.rpartition(".")[2].isdigit() else None


def aliases(address: Address) -> list[Address]:
    """The address, and each IPv4 address to which a translator or a tunnel may take it."""
    if isinstance(address, IPv4Address):
        return [address]
    number, packed = int(address), address.packed
    carried = [address.sixtofour, *(address.teredo or ())]
    # Compatible, mapped, translated, NAT64 and ISATAP addresses all end in it.
    prefixes = (0, 0xFFFF, 0xFFFF0000, 0x64FF9B << 64)
    if (number > 1 and number >> 32 in prefixes) or packed[8:12] in (b"\0\0\x5e\xfe", b"\2\0\x5e\xfe"):
        carried.append(IPv4Address(packed[12:]))
    if number >> 80 == 0x64FF9B0001:  # local NAT64 has four layouts, which skip byte 8 (RFC 6052, 2.2)
        tail = packed[6:8] + packed[9:]
        carried += [IPv4Address(part) for start in (0, 1, 2, 5) if any(part := tail[start : start + 4])]
    return [address, *(each for each in carried if each is not None)]


def scope_of(host: str) -> Scope:
    """What the normalised `host` tells by itself. Other names count as public until they are resolved."""
    address = as_address(host)
    if address is not None:
        scopes = (scope for each in aliases(address) for network, scope in _NETWORKS if each in network)
        return max(scopes, default=Scope.PUBLIC)
    if host in METADATA_NAMES:
        return Scope.BANNED
    return Scope.LOOPBACK if host == "localhost" or host.endswith(".localhost") else Scope.PUBLIC


def split_authority(text: str) -> tuple[str, int | None]:
    """The host, as written, and the port of `host[:port]`."""
    if text.endswith("]") or ":" not in text or (text.count(":") > 1 and not text.startswith("[")):
        return text, None
    host, _, digits = text.rpartition(":")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 5 and 0 < int(digits) < 65536):
        raise ValueError("a port is a number from 1 to 65535")
    return host, int(digits)


def authority(host: str, port: int | None) -> str:
    """`host[:port]`, with brackets around an IPv6 address."""
    return (f"[{host}]" if ":" in host else host) + ("" if port is None else f":{port}")
