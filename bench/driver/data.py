"""The seeded input: events of about 220 bytes as JSON, keyed and partitioned by user."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple, Self

from . import framing

START_MS = 1_735_689_600_000
STEP_MS = 4
DAY_MS = 86_400_000
# A multiple of every partition count in use, so that a store's records share a partition too.
STORES = 1_000
HOT_USERS = 10_000
COUNTRIES = ("US", "DE", "BR", "IN", "JP", "FR", "GB", "NG")

_compact = json.JSONEncoder(separators=(",", ":")).encode


class Format(Enum):
    """How a topic's events are written, by the name of the source's `format`."""

    JSON = "json"
    AVRO = "avro"
    PROTOBUF = "protobuf"


class Event(NamedTuple):
    id: int
    user: int
    kind: str
    page: str
    country: str
    amount: int
    ts: int

    @property
    def store(self) -> int:
        return self.user % STORES

    def fields(self) -> framing.Fields:
        return {
            "id": self.id,
            "user_id": self.user,
            "store_id": self.store,
            "page": self.page,
            "referrer": "https://example.com/search?q=tea",
            "agent": "Mozilla/5.0 (X11; Linux x86_64)",
            "country": self.country,
            "amount": self.amount,
            "ts": self.ts,
            "kind": self.kind,
        }

    def json(self) -> bytes:
        return _compact(self.fields()).encode()

    def written_as(self, format: Format) -> bytes:
        match format:
            case Format.JSON:
                return self.json()
            case Format.AVRO:
                return framing.avro(self.fields())
            case Format.PROTOBUF:
                return framing.protobuf(self.fields())


class Users(Enum):
    """Whose events a topic holds."""

    DISTINCT = "distinct"  # a new user for each record
    TENTH = "tenth"  # the same users, ten times over
    HOT = "hot"  # 10,000 users at random
    VISITING = "visiting"  # 10,000 users at random, who give way to others every 100,000 records


@dataclass(frozen=True)
class Dataset:
    users: Users
    records: int
    partitions: int = 4
    format: Format = Format.JSON

    @property
    def topic(self) -> str:
        return f"{self.format.value}-{self.users.value}-{self.records}-{self.partitions}"

    def scaled(self, scale: float) -> Self:
        return replace(self, records=round(self.records * scale))

    def events(self) -> Iterator[Event]:
        """In order of time. Every tenth is a bot's."""
        bits = random.Random(1).getrandbits
        for i in range(self.records):
            yield Event(
                i,
                self._user(i, bits(32)),
                "bot" if i % 10 == 3 else "view",
                f"/products/{bits(14)}",
                COUNTRIES[bits(3)],
                bits(14),
                START_MS + i * STEP_MS,
            )

    def closing_events(self) -> Iterator[Event]:
        """One more for each partition, a day later, whose watermark closes all windows and fires all timers.

        Topics that measure live keys have none. No job's results include them.
        """
        if self.users in (Users.HOT, Users.VISITING):
            ts = START_MS + self.records * STEP_MS + DAY_MS
            for partition in range(self.partitions):
                yield Event(self.records + partition, 10**9 + partition, "bot", "/", "US", 0, ts)

    def _user(self, i: int, chance: int) -> int:
        match self.users:
            case Users.DISTINCT:
                return i
            case Users.TENTH:
                return i % (self.records // 10)
            case Users.HOT:
                return chance % HOT_USERS
            case Users.VISITING:
                return i // 100_000 * HOT_USERS + chance % HOT_USERS


def profile(store: int) -> dict[str, str]:
    """What the lookup finds."""
    return {"region": f"region-{store % 17}", "tier": ("basic", "silver", "gold")[store % 3]}
