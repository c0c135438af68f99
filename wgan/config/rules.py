"""What a config value may be. A rule both converts a value and words what it allows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Rule:
    allowed: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def whole(least: int, most: int = 2**63 - 1) -> Rule:
    """1e4 counts as a whole number."""
    limits = f"from {least} to {most}" if most < 2**63 - 1 else f"of at least {least}"
    return Rule(
        f"a whole number {limits}",
        lambda v: _is_number(v) and v == int(v) and least <= v <= most,
        int,
    )


def number(limits: str, within: Callable[[float], bool]) -> Rule:
    return Rule(f"a number {limits}", lambda v: _is_number(v) and within(v), float)


def one_of(*choices: Any) -> Rule:
    return Rule(
        " or ".join(map(str, choices)),
        lambda v: any(v == choice and type(v) is type(choice) for choice in choices),
    )


def list_of(item: Rule, allowed: str, check: Callable[[list[Any]], bool]) -> Rule:
    return Rule(
        allowed,
        lambda v: isinstance(v, list) and all(map(item.accepts, v)) and check(v),
        lambda v: tuple(map(item.convert, v)),
    )


def either(*rules: Rule) -> Rule:
    return Rule(
        ", or ".join(rule.allowed for rule in rules),
        lambda v: any(rule.accepts(v) for rule in rules),
        lambda v: next(rule for rule in rules if rule.accepts(v)).convert(v),
    )


def optional(rule: Rule) -> Rule:
    return either(rule, Rule("null", lambda v: v is None))


FLAG = Rule("true or false", lambda v: isinstance(v, bool))
# The command line reads a folder called 2026 as a number.
PATH = Rule("a path", lambda v: type(v) in (str, int) and v != "", str)
POSITIVE = number("above 0", lambda v: v > 0)
NOT_NEGATIVE = number("of at least 0", lambda v: v >= 0)
SHARE = number("from 0 to 1", lambda v: 0 <= v <= 1)
BELOW_ONE = number("from 0 to below 1", lambda v: 0 <= v < 1)
NETWORK = Rule(
    "a node with a _target_ such as my_nets.Critic",
    lambda v: isinstance(v, dict) and isinstance(v.get("_target_"), str),
    dict,
)
