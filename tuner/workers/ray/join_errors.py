"""Says in one line why a cluster could not be joined. Ray's own errors differ between versions, and bury the cause."""

import os
import re
import traceback
from pathlib import Path

_TOKEN_ADVICE = (
    "set RAY_AUTH_MODE=token and put the cluster's token in RAY_AUTH_TOKEN, or set RAY_AUTH_MODE=disabled if the "
    "cluster has none"
)


def why_not_joined(address: str, error: Exception) -> str:
    # Before 2.61, a refused token shows only in the text of the error that caused this one.
    said, cluster = "".join(traceback.format_exception(error)), f"the Ray cluster at {address}"
    if "AuthenticationError" in said or "InvalidAuthToken" in said:
        return f"cannot join {cluster}, because {_token_fault()}: {_TOKEN_ADVICE}"
    match re.findall(r"Ray: (\S+)\s+Python: (\S+)", str(error)):
        case [(their_ray, their_python), (our_ray, our_python)]:
            advice = f"pip install ray=={their_ray}" if their_python == our_python else "use the cluster's versions"
            return (
                f"{cluster} runs Ray {their_ray} on Python {their_python}, and this is Ray {our_ray} on Python "
                f"{our_python}. Ray needs the same versions on both sides: {advice}"
            )
    if "Failed to connect to GCS" in said:
        return f"{address} does not answer as a Ray head node: is that the head's own port, by default 6379?"
    return f"cannot join {cluster}: {' '.join(str(error).split())}"


def _token_fault() -> str:
    """Looks for the token in the same order as Ray does."""
    if os.environ.get("RAY_AUTH_TOKEN"):
        source = "$RAY_AUTH_TOKEN"
    elif named := os.environ.get("RAY_AUTH_TOKEN_PATH"):
        source = f"{named} ($RAY_AUTH_TOKEN_PATH)"
        if not _has_text(Path(named)):
            return f"no token can be read from {source}"
    elif _has_text(default := Path(os.environ.get("HOME", "."), ".ray", "auth_token")):
        source = str(default)
    else:
        return "a token is needed and this process has none"
    mode = os.environ.get("RAY_AUTH_MODE", "not set")
    if mode.lower() == "token":
        return f"it refused the token in {source}"
    return f"the token in {source} was refused or not sent ($RAY_AUTH_MODE is {mode})"


def _has_text(path: Path) -> bool:
    try:
        return bool(path.read_bytes().strip())
    except OSError:
        return False
