"""Compares each GPU with the others of its model, and with its own past."""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain, compress
from statistics import NormalDist, median
from typing import NamedTuple

from .nodes import Gpu, Kind, Node

FALSE_ALARM = 0.001  # the chance that normal noise flags anything at all, whatever the fleet's size
LEAST_SAMPLES = 4
SIGMAS_PER_MAD = 1.4826
ODD_TRAITS = ("driver", "VBIOS")


class Rule(NamedTuple):
    pattern: str
    margin: float  # a shortfall in speed within this is never a lag, however quiet the fleet
    is_time: bool = False
    of_host: bool = False  # compared within one kind of machine
    of_group: bool = False  # a node's figure is that of all its GPUs together, so compared within one size
    of_kernel: bool = False  # builds differ in the kernel that times it
    within_node: bool = True  # otherwise, across nodes, all of them give the cluster's figure


# The first match holds. From run to run, a healthy H100's own figures fell up to 4% below their median, and
# those of its host far more (docs/internals/figures.md), which the fleet's noise must cover. The links'
# spread is unknown, so they get the margin at which selftest warns. What matches no rule is only shown.
RULES = (
    Rule("launch_per_s", 0.30, of_host=True),
    Rule("pcie_*_gbps", 0.20, of_host=True),
    Rule("p2p_gbps", 0.10, of_host=True, of_group=True),
    Rule("nic_busbw_gbps", 0.10, of_host=True, of_group=True),
    Rule("overlap_busbw_gbps", 0.10, of_host=True, of_group=True, of_kernel=True, within_node=False),
    Rule("*_busbw_gbps", 0.10, of_host=True, of_group=True, within_node=False),
    Rule("*_step_us", 0.05, is_time=True, of_group=True, of_kernel=True, within_node=False),
    Rule("gemm_large_ms", 0.05, is_time=True),
    Rule("memory_gbps", 0.05),
    Rule("sm_*_tflops", 0.05),
    Rule("*_tflops", 0.05, of_kernel=True),
    Rule("*_tops", 0.05, of_kernel=True),
)


@functools.cache
def rule_of(metric: str) -> Rule | None:
    return next((rule for rule in RULES if fnmatchcase(metric, rule.pattern)), None)


@dataclass
class Distribution:
    """One metric of like GPUs."""

    model: str
    metric: str
    setting: str
    rule: Rule | None
    values: list[float] = field(default_factory=list)
    owners: list[tuple[Node, Gpu | None]] = field(default_factory=list)
    median: float = 0
    limit: float | None = None  # None if it is no speed, or there are too few to tell
    lags: list[Lag] = field(default_factory=list)


class Lag(NamedTuple):
    node: Node
    gpu: Gpu | None  # None if the figure is the node's
    metric: str
    value: float
    reference: float
    speed: float


class Change(NamedTuple):
    node: Node
    gpu: Gpu
    what: str
    is_worse: bool


def _measured(node: Node) -> list[Gpu]:
    """The GPUs whose speed means something, and that selftest has not blamed already."""
    if node.kind is not Kind.FULL:
        return []
    return [gpu for gpu in node.gpus if not gpu.is_part and gpu.index not in node.blamed]


def _owners(node: Node) -> Iterator[tuple[Node, Gpu | None]]:
    gpus = _measured(node)
    yield from ((node, gpu) for gpu in gpus)
    is_whole = len(gpus) == len(node.gpus) and not node.blamed and " MIG " not in node.model
    if node.kind is Kind.FULL and is_whole and not node.failed:
        yield node, None


def _noise(values: list[float], middle: float, comparisons: int) -> float:
    """How far from the median noise may carry a value. Unlike a deviation, laggards do not widen it."""
    if len(values) < LEAST_SAMPLES:
        return 0
    sigma = SIGMAS_PER_MAD * median([abs(value - middle) for value in values])
    few = 1 + 5 / len(values)  # a small sample's spread is often too low
    return -NormalDist().inv_cdf(FALSE_ALARM / comparisons) * sigma * few


def _find_lags(group: Distribution, comparisons: int) -> None:
    rule = group.rule
    group.median = middle = median(group.values)
    if rule is None or len(group.values) < LEAST_SAMPLES:
        return
    noise = _noise(group.values, middle, comparisons)
    if rule.is_time:
        group.limit = limit = max(middle + noise, middle / (1 - rule.margin))
    else:
        group.limit = limit = min(middle - noise, middle * (1 - rule.margin))
    is_past = functools.partial(operator.lt if rule.is_time else operator.gt, limit)
    for owner, value in compress(zip(group.owners, group.values), map(is_past, group.values)):
        speed = middle / value if rule.is_time else value / middle
        group.lags.append(Lag(*owner, group.metric, value, middle, speed))


class Layout(NamedTuple):
    """What decides the distributions that an owner's figures go to."""

    model: str
    machine: str
    kernel: str
    gpus_together: int
    is_across: bool
    metrics: tuple[str, ...]

    def setting(self, rule: Rule | None) -> str | None:
        """None if the figure is a whole cluster's, or if the kernel that timed it is unknown."""
        if rule is None:
            return ""
        if (self.is_across and not rule.within_node) or (rule.of_kernel and not self.kernel):
            return None
        together = f"{self.gpus_together} GPUs together" if rule.of_group and self.gpus_together > 1 else ""
        kernel = self.kernel if rule.of_kernel else ""
        return ", ".join(filter(None, (together, self.machine if rule.of_host else "", kernel)))


def _layout(node: Node, gpu: Gpu | None) -> Layout:
    owner, machine = gpu or node, node.traits.get("machine", "")
    shape = (1, False) if gpu else (node.gpu_count, node.group_size > 1)
    return Layout(owner.model, machine, node.kernel, *shape, tuple(owner.metrics))


def distributions(nodes: list[Node]) -> list[Distribution]:
    alike: dict[Layout, list[tuple[Node, Gpu | None]]] = defaultdict(list)
    for node, gpu in chain.from_iterable(map(_owners, nodes)):
        alike[_layout(node, gpu)].append((node, gpu))
    groups: dict[tuple[str, str, str], Distribution] = {}
    for layout, owners in alike.items():
        columns = zip(*((gpu or node).metrics.values() for node, gpu in owners))
        for metric, values in zip(layout.metrics, columns):
            setting = layout.setting(rule_of(metric))
            if setting is not None:
                key = (layout.model, metric, setting)
                group = groups.setdefault(key, Distribution(*key, rule_of(metric)))
                group.values += values
                group.owners += owners
    comparisons = sum(len(group.values) for group in groups.values() if group.rule)
    for group in groups.values():
        _find_lags(group, comparisons)
    return sorted(groups.values(), key=lambda group: group.model)


class Census:
    """Which nodes have each value of each trait, by model."""

    def __init__(self, nodes: list[Node]) -> None:
        self.holders: dict[tuple[str, str], dict[str, list[Node]]] = defaultdict(lambda: defaultdict(list))
        for node in nodes:
            unlike = {(gpu.model, id(gpu.traits)): gpu for gpu in node.gpus}  # like GPUs share their traits
            owners: list[Gpu | Node] = [*unlike.values()] or [node]
            for model, (trait, value) in {(o.model, pair) for o in owners for pair in o.traits.items()}:
                self.holders[model, trait][value].append(node)
        self.usual = {
            key: max((len(holders), value) for value, holders in values.items())[1]
            for key, values in self.holders.items()
        }

    def is_odd(self, model: str, trait: str, value: str) -> bool:
        """A fleet halfway through an upgrade has two versions, and neither is odd."""
        holders = self.holders[model, trait]
        return 2 * len(holders[value]) <= len(holders[self.usual[model, trait]])

    def unusual(self, owner: Gpu | Node) -> list[str]:
        pairs = (
            (trait, value, self.usual.get((owner.model, trait), value))
            for trait, value in owner.traits.items()
        )
        return [f"{trait} {value} (most have {usual})" for trait, value, usual in pairs if value != usual]


class Pair(NamedTuple):
    """One figure of some GPUs, then and now."""

    node: Node
    gpus: list[Gpu]
    old: float
    new: float


def _speed_changes(owners: list[tuple[Node, Gpu | None, Node, Gpu | None]]) -> Iterator[Change]:
    """Held to the spread of the changes, from which each GPU's own bias has dropped out."""
    groups: dict[tuple[str, str, Rule], list[Pair]] = defaultdict(list)
    for old_node, old_gpu, node, gpu in owners:
        then, now = _layout(old_node, old_gpu), _layout(node, gpu)
        then = then._replace(machine=now.machine)  # a card that has moved is still held to its past
        for metric, value in (gpu or node).metrics.items():
            rule, old = rule_of(metric), (old_gpu or old_node).metrics.get(metric, 0)
            if rule is None or value <= 0 or old <= 0:
                continue
            setting = now.setting(rule)
            if setting is not None and setting == then.setting(rule):
                groups[now.model, metric, rule].append(Pair(node, [gpu] if gpu else node.gpus, old, value))
    comparisons = 2 * sum(map(len, groups.values()))
    for (_, metric, rule), group in groups.items():
        gains = [math.log(pair.new) - math.log(pair.old) for pair in group]
        limit = max(-math.log(1 - rule.margin), _noise(gains, median(gains), comparisons))
        for pair, gain in zip(group, gains):
            if abs(gain) > limit:
                is_worse = (gain > 0) == rule.is_time
                what = f"{metric} {pair.old:.5g} -> {pair.new:.5g} ({'slower' if is_worse else 'faster'})"
                yield from (Change(pair.node, gpu, what, is_worse) for gpu in pair.gpus)


def _other_changes(old_node: Node, old: Gpu, node: Node, new: Gpu) -> Iterator[Change]:
    if (old_node.host, old.index) != (node.host, new.index):
        yield Change(node, new, f"was gpu {old.index} of {old_node.host}", False)
    if (old.index in old_node.blamed) != (new.index in node.blamed):
        is_worse = new.index in node.blamed
        yield Change(node, new, "is now blamed" if is_worse else "is no longer blamed", is_worse)
    for trait, value in new.traits.items():
        if old.traits.get(trait, value) != value:
            yield Change(node, new, f"{trait} {old.traits[trait]} -> {value}", False)
    for name, count in new.counters.items():
        if count > old.counters.get(name, count):
            yield Change(node, new, f"{name} {old.counters[name]} -> {count}", False)


def _by_uuid(nodes: list[Node]) -> dict[str, tuple[Node, Gpu]]:
    """A card that was moved is in two nodes' results. The later holds, and a full run before any other."""
    ordered = sorted(nodes, key=lambda node: (node.kind is Kind.FULL, node.time))
    return {gpu.uuid: (node, gpu) for node in ordered for gpu in node.gpus if gpu.uuid}


def _by_gpus(nodes: list[Node]) -> dict[frozenset[str], Node]:
    """The nodes whose own figures, those of links and collectives, mean something."""
    owners = chain.from_iterable(map(_owners, nodes))
    return {frozenset(g.uuid for g in node.gpus): node for node, gpu in owners if gpu is None and node.gpus}


def changes(baseline: list[Node], nodes: list[Node]) -> list[Change]:
    before, now = _by_uuid(baseline), _by_uuid(nodes)
    measured = {id(gpu) for node in (*baseline, *nodes) for gpu in _measured(node)}
    found: list[Change] = []
    wholes = _by_gpus(baseline)
    pairs: list[tuple[Node, Gpu | None, Node, Gpu | None]] = [
        (wholes[uuids], None, node, None) for uuids, node in _by_gpus(nodes).items() if uuids in wholes
    ]
    for uuid, (node, new) in now.items():
        if uuid not in before:
            found.append(Change(node, new, "is new", False))
            continue
        old_node, old = before[uuid]
        found += _other_changes(old_node, old, node, new)
        if id(old) in measured and id(new) in measured:
            pairs.append((old_node, old, node, new))
    had, has = (Counter(node.host for node, _ in gpus.values()) for gpus in (before, now))
    for uuid, (node, old) in before.items():
        if uuid not in now:
            what = "is gone" if node.host in has else "has no report now"
            found.append(Change(node, old, what, 0 < has[node.host] < had[node.host]))
    return [*_speed_changes(pairs), *found]
