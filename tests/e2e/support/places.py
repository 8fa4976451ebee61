"""Reads what workers/place.sh and workers/allreduce.c print."""

import re
from dataclasses import dataclass

from .build import WORKERS_DIR

PLACE = WORKERS_DIR / "place.sh"


@dataclass(frozen=True)
class Place:
    host: str
    rank: int
    size: int
    local_rank: int
    local_size: int
    gpus: list[str]
    cores: set[int]

    @property
    def gpu(self) -> str:
        """The one that a program takes, by the custom of torchrun."""
        return self.gpus[self.local_rank]


def parse_cores(text: str) -> set[int]:
    bounds = [[int(bound) for bound in part.split("-")] for part in text.split(",")]
    return {core for pair in bounds for core in range(pair[0], pair[-1] + 1)}


def parse_place(line: str) -> Place:
    fields = dict(word.split("=") for word in line.split())
    host, gpus, cores = (fields.pop(name) for name in ("host", "gpus", "cores"))
    numbers = {name: int(value) for name, value in fields.items()}
    return Place(host, **numbers, gpus=gpus.split(",") if gpus else [], cores=parse_cores(cores))


def world(output: str) -> list[Place]:
    """The workers in rank order. Fails the test unless they are one world, numbered rightly."""
    places = [parse_place(line) for line in re.findall(r"place (host=.*)", output)]
    places.sort(key=lambda place: place.rank)
    assert places, output
    assert [(p.rank, p.size) for p in places] == [(r, len(places)) for r in range(len(places))]
    for place in places:
        local = [other for other in places if other.host == place.host]
        assert (place.local_rank, place.local_size) == (local.index(place), len(local)), places
    return places


def hosts(output: str) -> list[str]:
    return [place.host for place in world(output)]


def assert_reduced(output: str, size: int) -> None:
    total = size * (size + 1) // 2
    expected = [f"rank {rank} of {size}: sum {total}" for rank in range(size)]
    assert sorted(re.findall(r"rank \d+ of \d+: sum \d+", output)) == sorted(expected), output
