"""Decides which row a merge keeps for each key. See docs/table.md.

Rows from two stores have never raced each other, so being later does not make one better. A search therefore notes in
each row which kernels it took the place of, and a row with no such claim must be no slower by its own figures.
"""

import hashlib
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

import pyarrow as pa

from tuner.store.table import REPLACED, Entry, Key, Row, Table, entries_of, joined

MOST_REPLACED = 50  # the kernels that one row remembers

Hold = tuple[Key, str]  # this variant is not to be published under this key
Withdrawal = tuple[Key, str | None, str]  # the key, the binary's digest and the `tuned_at` of a row that was wrong
Reason = Literal["withdrawn", "held", "earlier", "torch", "slower"]
IsOutdated = Callable[[Row, Row], bool]  # whether the first row must give way to the second, whatever their times


class LeftOut(NamedTuple):
    reason: Reason
    entry: Entry
    row: Row | None  # None if it is of a kind that this package does not know
    kept: Row | None


class _Offer(NamedTuple):
    entry: Entry
    row: Row | None
    replaced: list[str]
    place: int  # among the rows of the current table, followed by those of the others
    is_live: bool


def with_lineage(rows: pa.Table, current: pa.Table) -> pa.Table:
    """Notes in each row that a search publishes which kernels have served its key before."""
    before = {
        entry.key: " ".join([*replaced, _kernel_id(entry)][-MOST_REPLACED:])
        for entry, replaced in zip(entries_of(current), _replaced(current), strict=True)
    }
    lineage = [before.get(entry.key) for entry in entries_of(rows)]
    return rows.append_column(REPLACED, pa.array(lineage, pa.string())) if any(lineage) else rows


def is_withdrawn(entry: Entry, withdrawals: Collection[Withdrawal]) -> bool:
    """A later row may have the same kernel, because a search has checked it again and narrowed its range."""
    own = entry.key, entry.binary_sha256
    return any((key, digest) == own and (entry.tuned_at or "") <= until for key, digest, until in withdrawals)


def choose_rows(
    current: Table,
    tables: Sequence[Table],
    holds: Collection[Hold],
    withdrawals: Collection[Withdrawal],
    is_outdated: IsOutdated,
) -> tuple[pa.Table, list[LeftOut]]:
    """Returns the rows that are to enter the current table, one for each key, and those that are not, with reasons."""
    best: dict[Key, _Offer] = {}
    losers: list[tuple[Reason, _Offer]] = []
    offers = _offers([current, *tables])
    for offer in offers:
        entry, known = offer.entry, best.get(offer.entry.key)
        if known and known.entry == entry:
            continue
        # As in a search, a hold never keeps torch from replacing a kernel that no longer passes the gate.
        is_rescue = known and entry.binary_sha256 is None and _kernel_id(known.entry) in offer.replaced
        if is_withdrawn(entry, withdrawals):
            losers.append(("withdrawn", offer))
        elif (entry.key, entry.variant) in holds and not (offer.is_live or is_rescue):
            losers.append(("held", offer))
        elif known and (reason := _objection(known, offer, is_outdated)):
            losers.append((reason, offer))
        else:
            if known and not known.is_live:
                losers.append(("earlier", known))
            best[entry.key] = offer
    # A live row enters again if its key is there twice, which removes the other.
    doubled = {offer.entry.key for offer in offers if offer.is_live and offer is not best[offer.entry.key]}
    taken = sorted(offer.place for key, offer in best.items() if key in doubled or not offer.is_live)
    left_out = {
        offer.entry: LeftOut(reason, offer.entry, offer.row, kept.row if (kept := best.get(offer.entry.key)) else None)
        for reason, offer in losers
    }
    everything = joined([table.whole for table in (current, *tables)])
    return everything.take(pa.array(taken, pa.int64())), list(left_out.values())


def _objection(known: _Offer, offer: _Offer, is_outdated: IsOutdated) -> Reason | None:
    """An earlier row never returns, since its kernel may have been removed for being wrong."""
    known_at, offered_at = known.entry.tuned_at or "", offer.entry.tuned_at or ""
    has_raced = _kernel_id(known.entry) in offer.replaced
    if offered_at < known_at or (offered_at == known_at and not has_raced):
        return "earlier"
    old, new = known.row, offer.row
    # The same variant may have been mended, or have had its range narrowed.
    if has_raced or old is None or new is None or old.variant == new.variant or _is_torch(old):
        return None
    if new.kind == "triton" and (old.toolchain, old.source_hash) != (new.toolchain, new.source_hash):
        return None  # another Triton, another source or another size of launch
    # One machine may be slower than the other, and one time may have been disturbed, so both measures must agree.
    is_slower = new.time_us > old.time_us or new.baseline_us / new.time_us < old.baseline_us / old.time_us
    if not (_is_torch(new) or is_slower) or is_outdated(old, new):
        return None
    return "torch" if _is_torch(new) else "slower"


def _offers(tables: Sequence[Table]) -> list[_Offer]:
    """The rows of the first table, which is the live one, and then the others by age, whatever their order was."""
    offers: list[_Offer] = []
    for number, table in enumerate(tables):
        rows = {(row.key, row.variant, row.tuned_at): row for row in table.rows}
        for entry, replaced in zip(entries_of(table.whole), _replaced(table.whole), strict=True):
            row = rows.get((entry.key, entry.variant, entry.tuned_at))
            offers.append(_Offer(entry, row, replaced, len(offers), is_live=number == 0))
    return sorted(
        offers, key=lambda each: (not each.is_live, each.entry.tuned_at or "", each.row.time_us if each.row else 0)
    )


def _replaced(table: pa.Table) -> list[list[str]]:
    texts = table[REPLACED].to_pylist() if REPLACED in table.column_names else [None] * len(table)
    return [text.split() if isinstance(text, str) else [] for text in texts]


def _kernel_id(entry: Entry) -> str:
    return hashlib.sha256(f"{entry.variant} {entry.binary_sha256}".encode()).hexdigest()[:16]


def _is_torch(row: Row) -> bool:
    """The baseline of a user's op has a binary, which holds the op's file."""
    return row.binary is None or row.variant.endswith("/library/method=reference")
