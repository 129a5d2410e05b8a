"""Makes one node of a machine's results. A finding stands until what it names has been tested again."""

from __future__ import annotations

import re
from collections import defaultdict

from .nodes import KERNELS, Finding, Gpu, Kind, Level, Node, is_grave

Key = tuple[str, str, int, Level]
SAME_RUN_S = 300  # the clocks of a group may be this far apart
# These checks test GPUs together, so only a run with all those GPUs repeats them.
WITHIN_NODES = {"nic", "p2p"}
OF_GROUPS = WITHIN_NODES | {
    "network", "nccl", "allreduce", "allgather", "alltoall", "multi_allreduce", "overlap", "mini_gpt",
    "resnet", "megatron_gpt",
}  # fmt: skip
# These reasons are about one run, and say nothing against the node.
OF_THE_RUN = {
    "interrupted", "bad_usage", "command_not_found", "command_not_runnable", "internal_error",
    "report_failed", "unknown_variable", "peer_failed", "peer_missing", "master_lost", "budget_exceeded",
    "not_tested", "spares_unusable", "switched_off", "out_of_time", "unread",
}  # fmt: skip
OF_EVERY_RUN = frozenset({"driver"})  # all that a brief line without `ran` is sure to have tested
OF_ABSENT_GPUS = {"gpu_missing", "gpu_lost"}
EXPECTED_GPUS = re.compile(r"(\d{1,9}) GPUs are expected")
OF_RAILS = {"rdma_down", "rdma_failed", "no_verbs"}  # a run without --expect-rdma passes in spite of these
OF_THE_GROUP = {"master_unreachable", "cluster_mismatch", "not_cleared"}


def _firsthand(nodes: list[Node]) -> list[Node]:
    """Without node 0's word on a node whose own report of that run is here."""
    own: dict[tuple[str, int], list[Node]] = defaultdict(list)
    for node in nodes:
        if node.group_size > 1 and not node.hearsay:
            own[node.host, node.number].append(node)
    return [
        node
        for node in nodes
        if not node.hearsay
        or not any(
            abs(twin.time - node.time) <= SAME_RUN_S and twin.kind is node.kind and twin.failed >= node.failed
            for twin in own[node.host, node.number]
        )
    ]


def _machines(results: list[Node]) -> list[list[Node]]:
    """Tells apart the machines that share one name, as clones do: they have other GPUs in the same places."""
    machines: list[list[Node]] = []
    holders: dict[str, list[Node]] = {}
    places: set[str] = set()
    for result in (result for result in results if result.gpus):
        names = [f"{gpu.model} {gpu.uuid}" for gpu in result.gpus]
        machine = next((holders[name] for name in names if name in holders), None)
        if machine is None and len(machines) == 1 and places.isdisjoint(gpu.pci for gpu in result.gpus):
            machine = machines[0]  # a job's prolog tests only some of the GPUs
        if machine is None:
            machines.append(machine := [])
        machine.append(result)
        places.update(gpu.pci for gpu in result.gpus)
        holders.update(dict.fromkeys(names, machine))
    if len(machines) < 2:
        return [results]
    # Nothing tells which clone gave a result without GPUs. It clears none of them, and its trouble counts.
    told = {(result.reason, result.gpu_count) for result in results if result.gpus}
    nameless = [r for r in results if not r.gpus and r.findings and (r.reason, r.gpu_count) not in told]
    return machines + [[result] for result in nameless]


def _key(finding: Finding) -> Key:
    return finding.reason, finding.check, finding.gpu, finding.level


def _is_off(result: Node) -> bool:
    return any(finding.reason == "switched_off" for finding in result.findings)


def _is_its_line(report: Node, line: Node) -> bool:
    alike = (report.kind, report.reason, report.failed) == (line.kind, line.reason, line.failed)
    same_work = line.ran in (None, report.ran) and (
        not line.metrics or line.figures_hash == report.figures_hash
    )
    is_shorter = bool(report.gpus) and not line.gpus and report.gpu_count == line.gpu_count
    return (
        is_shorter
        and alike
        and same_work
        and set(map(_key, line.findings)) <= set(map(_key, report.findings))
    )


def _has_all_gpus(later: Node, earlier: Node, most_gpus: int) -> bool:
    if later.gpus and earlier.gpus:
        return {gpu.pci for gpu in earlier.gpus} <= {gpu.pci for gpu in later.gpus}
    # A line does not list its GPUs, so only a run of all is sure to have had them.
    return not earlier.gpu_count or (later.gpu_count >= most_gpus and not later.is_partial)


def _retests(later: Node, earlier: Node, finding: Finding, most_gpus: int) -> bool:
    if later.kind not in (Kind.FULL, earlier.kind):
        return False  # a shared run or a rehearsal proves less
    if _is_off(later):
        return False
    if finding.reason in OF_THE_RUN:
        return True
    there = next((gpu for gpu in later.gpus if finding.pci and gpu.pci == finding.pci), None)
    named = next((gpu for gpu in later.gpus if finding.uuid and gpu.uuid == finding.uuid), None)
    if there and finding.uuid and not named:
        return True  # the card has been replaced
    named = named or there
    ran = named.ran if named and named.ran is not None else later.ran
    if finding.reason in OF_ABSENT_GPUS and not named and not finding.uuid:
        expected = map(int, EXPECTED_GPUS.findall(finding.detail))
        is_back = later.gpu_count >= max(earlier.gpu_count + 1, most_gpus, *expected)
        return is_back or any(again.reason == finding.reason for again in later.findings)
    if finding.uuid and later.gpus and not named:
        return False
    is_together = finding.check in OF_GROUPS
    if (is_together or not named) and not _has_all_gpus(later, earlier, most_gpus):
        return False
    is_across = is_together and finding.check not in WITHIN_NODES | earlier.failed_within
    if (is_across or finding.reason in OF_THE_GROUP) and earlier.group_size > 1 >= later.group_size:
        return False
    if ran is None:
        ran = frozenset() if later.failed else OF_EVERY_RUN
    if finding.reason in OF_RAILS and is_grave(finding):
        figures = [later.metrics, *(gpu.metrics for gpu in later.gpus)]
        return "rdma" in ran and ("nic" in ran or any("rdma_loopback_gbps" in of for of in figures))
    is_of_products = finding.check in ("overlap", "burn") and finding.reason.startswith(("wrong_", "cublas_"))
    if (finding.check == "gemm" or is_of_products) and later.kernel == KERNELS["own"] != earlier.kernel:
        return False  # a fault may show in only one library's kernels
    return (finding.check or "driver") in ran


def _most_gpus(results: list[Node]) -> int:
    """How many GPUs the machine has at least."""
    places = {gpu.pci for result in results for gpu in result.gpus}
    indexes = [finding.gpu + 1 for result in results for finding in result.findings]
    return max(len(places), *indexes, *(result.gpu_count for result in results))


def _keep_figures(node: Node, earlier: Node) -> None:
    """Adds what the latest run did not measure, unless the software has changed since."""
    if earlier.kind is not node.kind or any(node.traits.get(k, v) != v for k, v in earlier.traits.items()):
        return
    if earlier.kernel != node.kernel:
        if node.gpus or node.metrics:
            return
        node.kernel = earlier.kernel
    places: dict[str, Gpu] = {gpu.pci: gpu for gpu in node.gpus}
    for old in (gpu for gpu in earlier.gpus if gpu.index not in earlier.blamed):
        new = places.get(old.pci)
        if new is None:
            old.metrics = {name: value for name, value in old.metrics.items() if name not in node.metrics}
            node.gpus.append(old)
        elif (new.uuid, new.traits, new.is_part) == (old.uuid, old.traits, old.is_part):
            new.metrics, new.curves = {**old.metrics, **new.metrics}, new.curves or old.curves
    node.gpus.sort(key=lambda gpu: gpu.index)
    node.traits, node.model = {**earlier.traits, **node.traits}, node.model or earlier.model
    is_sound = not earlier.failed and not earlier.blamed
    if earlier.gpu_count > node.gpu_count:  # the figures of links and collectives are those of the widest run
        node.gpu_count, node.group_size = earlier.gpu_count, earlier.group_size
        node.metrics = earlier.metrics if is_sound else {}
    elif is_sound and (earlier.gpu_count, earlier.group_size) == (node.gpu_count, node.group_size):
        of_gpus = {name for gpu in node.gpus for name in gpu.metrics}
        node.metrics = {k: v for k, v in {**earlier.metrics, **node.metrics}.items() if k not in of_gpus}


def _merged(results: list[Node]) -> Node:
    """The latest full run, with what stands from the others."""
    results = [now for then, now in zip([results[0], *results], results) if not _is_its_line(then, now)]
    most_gpus = _most_gpus(results)
    standing: dict[Key, tuple[Node, Finding]] = {}
    cleared = ""
    for result in results:
        for key, (earlier, finding) in list(standing.items()):
            if _retests(result, earlier, finding, most_gpus):
                cleared = finding.reason if finding.level is Level.FAIL else cleared
                del standing[key]
        for finding in reversed(result.findings):
            standing[_key(finding)] = result, finding
    node = next((result for result in reversed(results) if result.kind is Kind.FULL), results[-1])
    findings = [
        finding if result is results[-1] else _as_earlier(finding, results[-1])
        for result, finding in reversed(standing.values())
    ]
    for earlier in (result for result in reversed(results) if result is not node):
        _keep_figures(node, earlier)
        node.labels, node.matrices = node.labels or earlier.labels, node.matrices or earlier.matrices
        node.pairs = node.pairs or earlier.pairs
    node.findings, node.earlier_failure = findings, cleared
    node.blamed |= {finding.gpu for finding in findings if is_grave(finding)} - {-1}
    node.failed = any(finding.level is Level.FAIL for finding in findings)
    return node


def _as_earlier(finding: Finding, latest: Node) -> Finding:
    is_brief = latest.ran is None and not _is_off(latest)
    since = "the later --brief line does not say which checks ran" if is_brief else "not tested since"
    return finding._replace(detail=f"{finding.detail or finding.place()} (in an earlier run, and {since})")


def _node_of(results: list[Node]) -> Node:
    is_untested = all(map(_is_off, results))
    node = results[0] if len(results) == 1 else _merged(results)
    if is_untested:
        node.findings = [
            finding._replace(level=Level.UNTESTED) if finding.reason == "switched_off" else finding
            for finding in node.findings
        ]
    return node


def natural(name: str) -> list[str]:
    """Sorts gpu9 before gpu10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def nodes_from(results: list[Node]) -> list[Node]:
    """A node for each machine, and one more for its drills."""
    hosts: dict[tuple[str, bool], list[Node]] = defaultdict(list)
    # The sort is stable, so a log's lines keep their order.
    for result in sorted(_firsthand(results), key=lambda result: result.time):
        hosts[result.host, result.kind is Kind.DRILL].append(result)
    nodes: list[Node] = []
    for of_host in hosts.values():
        nodes += map(_node_of, [of_host] if len(of_host) == 1 else _machines(of_host))
    return sorted(nodes, key=lambda node: natural(node.host))
