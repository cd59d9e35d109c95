"""Draws overlap.svg from a timeline: python3 draw_overlap.py trace.json > overlap.svg"""

import json
import sys

ROWS = {
    "computation": "#3b6fb6",
    "spill writes": "#d9822b",
    "prefetches": "#3a9a5b",
    "demand reads": "#8a5fb0",
    "waits": "#c23b3b",
}
LEFT, WIDTH, ROW = 110, 760, 36

with open(sys.argv[1]) as file:
    events = json.load(file)["traceEvents"]
groups = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
spans = [e for e in events if e["ph"] == "X"]
end = max(e["ts"] + e["dur"] for e in spans)
pixel = end / WIDTH


def busy_shares(group: str) -> list[float]:
    """For each pixel's time, the share in which the group had a span open."""
    shares, covered = [0.0] * (WIDTH + 1), 0
    for start, duration in sorted((e["ts"], e["dur"]) for e in spans if groups[e["pid"]] == group):
        start, covered = max(start, covered), max(start + duration, covered)
        for x in range(int(start / pixel), int(covered / pixel) + 1):
            shares[x] += (min(covered, (x + 1) * pixel) - max(start, x * pixel)) / pixel
    return shares


bottom = ROW * len(ROWS) + 8
size = f'width="{LEFT + WIDTH + 20}" height="{bottom + 26}"'
print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">')
print(f'<rect {size} fill="white"/>')
for row, (group, colour) in enumerate(ROWS.items(), start=1):
    base, height = ROW * row + 4, ROW - 8
    steps = "".join(f"V{base - round(share * height)}h1" for share in busy_shares(group))
    print(f'<text x="{LEFT - 10}" y="{base - 9}" text-anchor="end">{group}</text>')
    print(f'<rect x="{LEFT}" y="{base - height}" width="{WIDTH}" height="{height}" fill="#f2f2f2"/>')
    print(f'<path d="M{LEFT} {base}{steps}V{base}z" fill="{colour}"/>')
for micros in range(0, end, 250_000):
    x = LEFT + round(micros / pixel)
    print(f'<path d="M{x} {bottom - 3}v5" stroke="black"/>')
    print(f'<text x="{x}" y="{bottom + 17}" text-anchor="middle">{micros / 1e6:g} s</text>')
print("</svg>")
