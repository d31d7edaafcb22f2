from urllib.parse import urljoin

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.service import sessions


def test_a_session_ends_with_time_with_signing_out_or_as_the_oldest_of_too_many(monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 3)
    known = sessions.Sessions()
    secrets = [known.begin() for _ in range(4)]
    known.end(secrets[2])
    assert [each in known for each in (*secrets, "", "\ud800")] == [False, True, False, True, False, False]
    monkeypatch.setattr(sessions, "SESSION_S", -1)
    assert known.begin() not in known


@given(st.lists(st.sampled_from(["/", "\\", "\t", "\n", " ", "https:", "other.invalid", "@", "?", "..", "é"])))
def test_signing_in_never_leads_to_another_site(parts):
    destination = sessions.local_destination("".join(parts))
    as_a_browser_reads_it = destination.replace("\\", "/").replace("\t", "").replace("\n", "").strip()
    assert not as_a_browser_reads_it.startswith("//")
    assert urljoin("https://own.invalid/login", as_a_browser_reads_it).startswith("https://own.invalid/")


@pytest.mark.parametrize(("asked", "reached"), [("/?op=a%20b", "/?op=a%20b"), ("/logout", "/"), ("/login?next=/", "/")])
def test_it_leads_to_any_page_but_its_own(asked, reached):
    assert sessions.local_destination(asked) == reached
