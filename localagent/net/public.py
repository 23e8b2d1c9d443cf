"""Which web addresses a model may name, and which network addresses are public."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx2

from localagent.contracts.errors import NetworkError

_MAX_URL = 4000
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*(?!(0x[0-9a-f]*|[0-9]+)$)[a-z0-9_-]{1,63}")
_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Tunnels, protocol assignments and Azure's host agent, which some versions of Python call global.
_SPECIAL = tuple(
    map(
        ip_network, ["192.0.0.0/24", "192.88.99.0/24", "168.63.129.16", "2001::/23", "2002::/16", "3fff::/20"]
    )
)


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if ip in _NAT64:
        ip = IPv4Address(ip.packed[-4:])
    if isinstance(ip, IPv6Address) and ip not in _UNICAST:
        return False
    return ip.is_global and not ip.is_multicast and not any(ip in block for block in _SPECIAL)


def is_literal(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return "%" not in host


def host_of(url: httpx2.URL) -> str:
    """In ASCII, so that a look-alike letter shows."""
    return url.raw_host.decode().lower().removesuffix(".")


def web_url(text: str) -> httpx2.URL:
    """Checks the form alone, and contacts nothing."""
    wrong = NetworkError("That is not a web address. Give a whole one, such as https://example.com/page.")
    try:
        url = httpx2.URL(text).copy_with(fragment=None)
        valid = url.scheme in ("http", "https") and url.host and len(str(url)) <= _MAX_URL
    except (httpx2.InvalidURL, ValueError):
        raise wrong from None
    if url.userinfo:
        raise NetworkError("A web address cannot hold a user name or a password. Leave them out.")
    # Resolvers read a name that ends in a number, such as 0x7f.1, as an address in disguise.
    if not valid or not (is_literal(host := host_of(url)) or _NAME.fullmatch(host)):
        raise wrong
    if url.port is not None and not 0 < url.port < 1 << 16:
        raise wrong
    return url
