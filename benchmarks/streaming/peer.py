"""The job through which mrjob runs a mapper, a combiner and a reducer that are commands."""

from typing import Any

from mrjob.job import MRJob
from mrjob.step import MRStep

ROLES = ("mapper", "combiner", "reducer")


class Commands(MRJob):  # type: ignore[misc]
    def configure_args(self) -> None:
        super().configure_args()
        for role in ROLES:
            self.add_passthru_arg(f"--{role}-is")

    def steps(self) -> list[Any]:
        return [MRStep(**{f"{role}_cmd": getattr(self.options, f"{role}_is") for role in ROLES})]


if __name__ == "__main__":
    Commands.run()
