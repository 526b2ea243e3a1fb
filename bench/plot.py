"""A plot against message size, with logarithmic axes, as SVG."""
import math

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 560, 320, 50, 490, 36, 284
COLOURS = ("#0b62a4", "#c2571a")


def size_label(size: int) -> str:
    return f"{size >> 20} MiB" if size >= 1 << 20 else f"{size >> 10} KiB" if size >= 1 << 10 else f"{size} B"


def draw(title: str, curves: dict[str, list[tuple[int, float]]]) -> str:
    sizes = sorted({size for points in curves.values() for size, _ in points})
    values = [value for points in curves.values() for _, value in points]
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))

    def x(size: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(size / sizes[0]) / math.log(sizes[-1] / sizes[0]), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (math.log10(value) - low) / (high - low), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif" font-size="11">',
        f'<rect width="100%" height="100%" fill="white"/><text x="{LEFT}" y="20" font-size="14">{title}</text>',
    ]
    for value in (10.0**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{LEFT} {y(value)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y(value) + 4}" text-anchor="end">{value:g}</text>')
    parts += [f'<text x="{x(size)}" y="{BOTTOM + 18}" text-anchor="middle">{size_label(size)}</text>' for size in sizes]
    for index, (name, points) in enumerate(curves.items()):
        path = " ".join(f"{x(size)},{y(value)}" for size, value in sorted(points))
        parts.append(f'<polyline points="{path}" fill="none" stroke="{COLOURS[index]}" stroke-width="2"/>')
        parts.append(f'<text x="{RIGHT + 12}" y="{TOP + 16 * index + 4}" fill="{COLOURS[index]}">{name}</text>')
    return "\n".join(parts) + "\n</svg>\n"
