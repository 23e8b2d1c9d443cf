"""How large a package index's file is, without fetching it."""

from localagent.net.packages import Link, _get


def size_of(link: Link) -> int:
    """Zero where the server does not say. A link that leads nowhere raises, as its download would."""
    # Some mirrors and signed addresses refuse HEAD, so a GET is closed after its headers.
    with _get(link.url, {"Accept-Encoding": "identity"}) as response:
        length = response.headers.get("content-length", "")
    return int(length) if length.isdecimal() else 0
