"""Draws time against memory limit as an SVG."""

import math

WIDTH, HEIGHT = 800, 360
LEFT, RIGHT, TOP, BOTTOM = 60, 560, 20, 310
COLOURS = ["#1f77b4", "#d95f02", "#1b9e77", "#d62728", "#7570b3", "#8c564b", "#e7298a", "#666666"]
COLOURS += ["#17becf", "#bcbd22", "#000000", "#e6ab02"]


def draw(limits_mib: list[int], seconds_by_query: dict[str, list[float]]) -> str:
    top_seconds = math.ceil(max(map(max, seconds_by_query.values())) * 2) / 2

    def x_of(limit: int) -> float:
        share = math.log(limit / limits_mib[0]) / math.log(limits_mib[-1] / limits_mib[0])
        return round(LEFT + share * (RIGHT - LEFT), 1)

    def y_of(seconds: float) -> float:
        return round(BOTTOM - seconds / top_seconds * (BOTTOM - TOP), 1)

    def label(x: float, y: float, text: object, anchor: str = "middle", colour: str = "#333") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{text}</text>'

    shapes = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for seconds in (top_seconds * step / 5 for step in range(6)):
        shapes.append(f'<path d="M{LEFT} {y_of(seconds)}H{RIGHT}" stroke="#ddd"/>')
        shapes.append(label(LEFT - 8, y_of(seconds) + 4, f"{seconds:.1f} s", "end"))
    shapes += [label(x_of(limit), BOTTOM + 18, limit) for limit in limits_mib]
    shapes.append(label((LEFT + RIGHT) / 2, BOTTOM + 40, "memory limit, MiB"))
    for index, (query, times) in enumerate(seconds_by_query.items()):
        colour = COLOURS[index % len(COLOURS)]
        points = " ".join(f"{x_of(m)},{y_of(s)}" for m, s in zip(limits_mib, times, strict=True))
        shapes.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        shapes.append(label(RIGHT + 20, TOP + 10 + 20 * index, query, "start", colour))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
    return "\n".join([f'{opening} font-family="sans-serif" font-size="13">', *shapes, "</svg>\n"])
