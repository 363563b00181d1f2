"""Read out an experiment: conversion and revenue for each user, by arm and kind of device."""

import hashlib
import math
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_jsonl

EXPERIMENT = "new-checkout"

source = read_jsonl


def spending(_: str, event: dict[str, Any]) -> Pairs:
    spent = 0.0
    if event["type"] == "purchase":
        order = event["order"]
        for item in order["items"]:
            spent += item["price"] * item["quantity"]
        spent *= 1 - order.get("discount", 0)
    device = "mobile" if event["device"]["mobile"] else "desktop"
    yield (event["user"]["id"], device), spent


def by_arm(key: tuple[str, str], spent: float) -> Pairs:
    user, device = key
    bucket = int(hashlib.sha256(f"{EXPERIMENT}:{user}".encode()).hexdigest()[:8], 16) % 100
    yield (device, "treatment" if bucket < 50 else "control"), spent


def summary(key: tuple[str, str], amounts: Any) -> Pairs:
    n = len(amounts)
    mean = sum(amounts) / n
    variance = sum((x - mean) ** 2 for x in amounts) / max(n - 1, 1)
    buyers = sum(1 for x in amounts if x > 0)
    margin = 1.96 * math.sqrt(variance / n)
    yield key, {"users": n, "conversion": buyers / n, "revenue": mean, "margin": margin}


job = Job("experiment").map(spending).fold(agg.sum).map(by_arm).reduce(summary)
