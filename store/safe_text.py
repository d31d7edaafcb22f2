"""Makes text from elsewhere safe to print, so that it cannot control the terminal or pass for our own output."""

import re

# Escape sequences, control codes other than the line feed, Unicode's line breaks and changes of direction, and
# surrogates.
_CONTROLS = r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def plain(text: object) -> str:
    """Replaces control codes with spaces, and keeps line feeds. Use it for a message, such as a compiler's."""
    return re.sub(_CONTROLS, " ", str(text))


def one_line(text: object) -> str:
    """Replaces control codes and line feeds with spaces. Use it for a name that was read from a file."""
    return plain(text).replace("\n", " ")
