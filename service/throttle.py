"""Slows the answers to wrong tokens. The right token never comes here, so guessing cannot lock it out."""

import asyncio
import time

FREE_GUESSES = 5  # in a burst, so that a slip of the hand costs nothing
GUESS_S = 0.25  # after those, one wrong token is answered in this time, over all clients
LONGEST_DELAY_S = (
    8  # a guess that would wait longer is refused at once, so that waiting ones cannot fill the connections
)


class Throttle:
    def __init__(self) -> None:
        self._next_turn = float("-inf")

    def delay_s(self, now: float) -> float | None:
        """Takes a turn for one wrong token. Returns how long it must wait, or None if too many are waiting."""
        turn = max(self._next_turn, now - (FREE_GUESSES - 1) * GUESS_S)
        if turn - now > LONGEST_DELAY_S:
            return None
        self._next_turn = turn + GUESS_S
        return max(turn - now, 0)

    async def wait(self) -> bool:
        """Returns False at once if too many are waiting."""
        delay_s = self.delay_s(time.monotonic())
        await asyncio.sleep(delay_s or 0)
        return delay_s is not None
