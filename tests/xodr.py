"""Small OpenDRIVE maps, written by the standard. Lanes are 3.5 m wide."""

import cmath
import itertools
import math

LANE_M = 3.5


def road(id, start, heading, length, left=1, right=1, *, shape="<line/>", links="", **more):
    """`start` is x + iy. `left` and `right` count driving lanes, or list the lanes' types."""
    sides, lane_links = "", more.get("lane_links", {})
    for side, sign, kinds in (("left", 1, left), ("right", -1, right)):
        kinds = ["driving"] * kinds if isinstance(kinds, int) else kinds
        lanes = "".join(
            f'<lane id="{sign * n}" type="{kind}"><link>{lane_links.get(sign * n, "")}</link>'
            f'<width sOffset="0" a="{LANE_M}" b="0" c="0" d="0"/></lane>'
            for n, kind in enumerate(kinds, start=1)
        )
        sides += f"<{side}>{lanes}</{side}>" if lanes else ""
    return (
        f'<road id="{id}" length="{length}" junction="{more.get("junction", -1)}">'
        f'<link>{links}</link><planView><geometry s="0" x="{start.real}" y="{start.imag}" '
        f'hdg="{heading}" length="{length}">{shape}</geometry></planView>'
        f'<elevationProfile><elevation s="0" a="{more.get("height", 0)}" '
        f'b="{more.get("grade", 0)}" c="0" d="0"/></elevationProfile><lanes>'
        f'<laneOffset s="0" a="{more.get("offset", 0)}" b="0" c="0" d="0"/><laneSection s="0">'
        f'<center><lane id="0" type="none"/></center>{sides}</laneSection></lanes></road>\n'
    )


def document(*parts, rule="RHT"):
    body = "".join(parts).replace("<road ", f'<road rule="{rule}" ')
    return (
        '<?xml version="1.0"?>\n<OpenDRIVE><header revMajor="1" revMinor="7"/>\n'
        f"{body}</OpenDRIVE>\n"
    )


def at_junction(end, id=9):
    return f'<{end} elementType="junction" elementId="{id}"/>'


def star(arms, rule="RHT", lanes=1, centre=300 + 200j):
    """A junction. Each arm, (degrees, length), is a road that starts there and leads nowhere."""
    outward = [cmath.rect(1, math.radians(degrees)) for degrees, _ in arms]
    reach, sign = 8 + LANE_M * lanes, 1 if rule == "LHT" else -1  # of the lanes that run with s
    parts = [
        road(
            k,
            centre + reach * out,
            cmath.phase(out),
            length,
            lanes,
            lanes,
            links=at_junction("predecessor"),
        )
        for k, (out, (_, length)) in enumerate(zip(outward, arms, strict=True))
    ]
    connections, ids = "", [sign * n for n in range(1, lanes + 1)]
    for a, b in itertools.permutations(range(len(arms)), 2):
        turn = cmath.phase(outward[b] / -outward[a])
        straight = abs(turn) < 1e-6
        length = 2 * reach if straight else reach * turn / math.tan(turn / 2)
        parts.append(
            road(
                f"1{a}{b}",
                centre + reach * outward[a],
                cmath.phase(-outward[a]),
                length,
                *((lanes, 0) if sign > 0 else (0, lanes)),
                shape="<line/>" if straight else f'<arc curvature="{turn / length}"/>',
                links=f'<predecessor elementType="road" elementId="{a}" contactPoint="start"/>'
                f'<successor elementType="road" elementId="{b}" contactPoint="start"/>',
                junction=9,
                lane_links={n: f'<predecessor id="{-n}"/><successor id="{n}"/>' for n in ids},
            )
        )
        links = "".join(f'<laneLink from="{-n}" to="{n}"/>' for n in ids)
        connections += (
            f'<connection id="{a}{b}" incomingRoad="{a}" connectingRoad="1{a}{b}" '
            f'contactPoint="start">{links}</connection>'
        )
    return document(*parts, f'<junction id="9">{connections}</junction>', rule=rule)


def village(gaps_m, reach=6.0):
    """A grid of two-way roads with these lengths, between junctions that reach so far each way."""
    lines = [0, *itertools.accumulate(gap + 2 * reach for gap in gaps_m)]
    ids = {cell: 900 + k for k, cell in enumerate(itertools.product(range(len(lines)), repeat=2))}
    centres = {(i, j): complex(lines[i], lines[j]) for i, j in ids}
    parts, arms = [], {cell: [] for cell in ids}
    for k, (a, b) in enumerate(p for p in itertools.combinations(ids, 2) if math.dist(*p) == 1):
        a, b = (a, b) if k % 3 else (b, a)
        length, heading = cmath.polar(centres[b] - centres[a])
        out = cmath.rect(1, heading)
        links = at_junction("predecessor", ids[a]) + at_junction("successor", ids[b])
        parts.append(road(k, centres[a] + reach * out, heading, length - 2 * reach, links=links))
        arms[a].append((k, out, "start", 1))  # with the lane that comes in
        arms[b].append((k, -out, "end", -1))
    junctions = []
    for cell, own in arms.items():
        connections = ""
        for (a, out, end, lane), (b, onward, other_end, other) in itertools.permutations(own, 2):
            turn, id = cmath.phase(onward / -out), 1000 + len(parts)
            length = reach * (abs(turn) if abs(turn) > 1e-6 else 2)
            parts.append(
                road(
                    *(id, centres[cell] + reach * out, cmath.phase(-out), length, 0, 1),
                    shape=f'<arc curvature="{turn / length}"/>' if abs(turn) > 1e-6 else "<line/>",
                    links=f'<predecessor elementType="road" elementId="{a}" contactPoint="{end}"/>'
                    f'<successor elementType="road" elementId="{b}" contactPoint="{other_end}"/>',
                    junction=ids[cell],
                    lane_links={-1: f'<predecessor id="{lane}"/><successor id="{-other}"/>'},
                )
            )
            connections += (
                f'<connection id="{id}" incomingRoad="{a}" connectingRoad="{id}" '
                f'contactPoint="start"><laneLink from="{lane}" to="-1"/></connection>'
            )
        junctions.append(f'<junction id="{ids[cell]}">{connections}</junction>')
    return document(*parts, *junctions)


def direct(*connections):
    """Each is (incoming road, linked road, its contact point, {lane from: lane to})."""
    text = "".join(
        f'<connection id="{k}" incomingRoad="{a}" linkedRoad="{b}" contactPoint="{contact}">'
        + "".join(f'<laneLink from="{i}" to="{j}"/>' for i, j in lanes.items())
        + "</connection>"
        for k, (a, b, contact, lanes) in enumerate(connections)
    )
    return f'<junction id="9" type="direct">{text}</junction>'


def motorway_exit(rule="RHT", oncoming=0):
    """Three lanes along x. At x = 200 the outer one leaves by a direct junction."""
    s = 1 if rule == "LHT" else -1
    back = {-s * n: -s * n for n in range(1, oncoming + 1)}
    after = at_junction("predecessor")
    return document(
        road(1, 0j, 0, 200, *(3, oncoming)[::s], links=at_junction("successor")),
        road(2, 200 + 0j, 0, 200, *(2, oncoming)[::s], links=after),
        road(
            3,
            200 + 7j * s,
            0,
            120,
            *(1, 0)[::s],
            shape=f'<arc curvature="{s / 150}"/>',
            links=after,
        ),
        direct((1, 2, "start", {s: s, 2 * s: 2 * s} | back), (1, 3, "start", {3 * s: s})),
        rule=rule,
    )


_BEND = '<arc curvature="0.008"/>'
_ENDS, _STARTS = at_junction("successor"), at_junction("predecessor")
MAPS = {
    "straight": document(road(1, 0j, 0, 500)),
    "short": document(road(1, 10 + 5j, 2, 30)),
    "wide_with_median": document(road(1, 0j, 0.3, 200, ["median", "driving", "driving"], 3)),
    "with_parking_lanes": document(road(1, 0j, 0, 200, *[["driving", "parking"]] * 2)),
    "one_way": document(road(1, 0j, 0.4, 150, left=0)),
    "one_way_bend": document(road(1, 0j, 0, 250, 2, 0, shape=_BEND)),
    "dual_carriageway": document(road(1, 0j, 0, 200, 0, 2), road(2, 204 + 6j, math.pi, 200, 0, 2)),
    "two_way_then_one_way": document(
        road(1, 0j, 0, 200, links=_ENDS),
        road(2, 200 + 0j, 0, 100, left=0, links=_STARTS),
        direct((1, 2, "start", {-1: -1})),
    ),
    "disconnected": document(
        road(1, 0j, 0, 200), road(2, 60j, 0.5, 100, left=0), road(3, -50j, -1, 40)
    ),
    "t_with_stubs": star([(0, 120), (180, 40), (90, 12)]),
    "left_bend": document(road(1, 50 + 80j, 0.5, 300, shape=_BEND, offset=2), rule="LHT"),
    "left_one_way": document(road(1, 20j, 0, 200, right=0), rule="LHT"),
    "left_crossroads": star([(10, 120), (100, 60), (190, 90), (280, 30)], "LHT", lanes=2),
    "direct": document(
        road(1, 0j, 0, 200, links=_ENDS),
        road(2, 200 + 0j, 0, 200, shape=_BEND, links=_STARTS),
        direct((1, 2, "start", {-1: -1, 1: 1})),
    ),
    "direct_head_to_head": document(
        road(1, 0j, 0, 200, links=_ENDS),
        road(2, 400 + 0j, math.pi, 200, links=_ENDS),
        direct((1, 2, "end", {-1: 1, 1: -1})),
    ),
    "direct_exit": motorway_exit(),
    "left_direct_exit": motorway_exit("LHT", oncoming=2),
}
