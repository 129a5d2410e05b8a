"""Draws the links of a group as a matrix, in SVG. Only the pairs that were tested take up bytes."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape

from .nodes import Link, Links

LAG_SHARE = 0.9  # selftest warns of a link from here on
SIDE, MARGIN = 300, 84
MOST_NAMED = 24  # beyond this the names would overlap, so only every few get theirs
MOST_FIGURED = 10
NAME_CHARACTERS = 11


def _best(links: Links) -> float:
    return max(link.gbps for link in links.links)


def worst_share(links: Links) -> float:
    best = _best(links)
    return min(0 if link.failure else link.gbps / best if best else 1 for link in links.links)


def _state(link: Link, best: float) -> str:
    return "fail" if link.failure else "lag" if link.gbps < LAG_SHARE * best else "pass"


def _names(names: list[str], step: float) -> Iterator[str]:
    for at in range(0, len(names), -(-len(names) // MOST_NAMED)):
        name = names[at].partition(".")[0]
        text = escape(name if len(name) <= NAME_CHARACTERS else "…" + name[1 - NAME_CHARACTERS :])
        middle = f"{MARGIN + (at + 0.5) * step + 4:.1f}"
        yield f'<text x="{MARGIN - 4}" y="{middle}" text-anchor="end">{text}</text>'
        yield f'<text transform="translate({middle} {MARGIN - 4}) rotate(-90)">{text}</text>'


def figure(host: str, links: Links, classes: str) -> str:
    places = {number: at for at, number in enumerate(sorted(links.names))}
    names = {number: links.names[number] or f"node {number}" for number in places}
    step, best = SIDE / len(places), _best(links)
    shapes = [f'<rect class="field" x="{MARGIN}" y="{MARGIN}" width="{SIDE}" height="{SIDE}"/>']
    shapes += _names(list(names.values()), step)
    measured = {link.ends for link in links.links}
    # The worst are drawn last, and large enough to be seen among thousands.
    for link in sorted(links.links, key=lambda link: (bool(link.failure), -link.gbps)):
        state = _state(link, best)
        size = max(step * 0.94, 1 if state == "pass" else 4)
        tip = escape(
            f"{' and '.join(names[end] for end in link.ends)}: {link.failure or f'{link.gbps:.4g} GB/s'}"
        )
        for ends in [link.ends] if link.ends[::-1] in measured else [link.ends, link.ends[::-1]]:
            y, x = (MARGIN + (places[end] + 0.5) * step for end in ends)
            box = f'x="{x - size / 2:.1f}" y="{y - size / 2:.1f}" width="{size:.1f}" height="{size:.1f}"'
            shapes.append(f'<rect class="cell {state}" {box}><title>{tip}</title></rect>')
            if len(places) <= MOST_FIGURED:
                text = "×" if link.failure else f"{link.gbps:.0f}" if link.gbps >= 10 else f"{link.gbps:.2g}"
                shapes.append(f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="middle">{text}</text>')
    title, side = escape(links.title), MARGIN + SIDE + 2
    return (
        f'<figure class="links{classes}"><figcaption><b>{title}</b><span>as {escape(host)} reported it</span>'
        f'</figcaption><svg viewBox="0 0 {side} {side}" role="img" aria-label="{title}">'
        f"{''.join(shapes)}</svg></figure>"
    )
