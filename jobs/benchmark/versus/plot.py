"""Draws the results: for each row, speeds with their spread and limit, and peak memory."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from runs import Line

OURS, THEIRS, MISSED = "#1f6fb2", "#a9adb3", "#b3261e"


def verdicts(row: Line) -> str:
    if "failed" in row:
        return f"not measured: {row['failed'][:100]}"
    words = [] if row["results_agree"] else ["RESULTS NOT SHOWN TO AGREE"]
    for target in row["targets"]:
        value = "unknown" if target["value"] is None else f"{target['value']:.3g}"
        missed = f" (misses {target['must']:g})" if target["met"] is False else ""
        words.append(f"{target['what']}: {value}{missed}")
    return ";  ".join(words)


def draw_row(row: Line, speeds: Axes, memory: Axes) -> None:
    colour = "black" if row["passed"] else MISSED
    speeds.set_title(row["title"], loc="left", fontweight="bold", pad=17)
    above = {"xycoords": "axes fraction", "textcoords": "offset points", "xytext": (0, 4)}
    speeds.annotate(verdicts(row), (0, 1), color=colour, fontsize=8.5, **above).set_in_layout(False)
    contenders = row.get("contenders", {})
    for place, (name, line) in enumerate(contenders.items()):
        if "failed" in line:
            speeds.text(0, place, f" {line['failed'][:80]}", va="center", color=MISSED, fontsize=8)
            continue
        fill = OURS if name.startswith("lockstep") else THEIRS
        median = line["tokens_per_second"]
        spread = [[median - line["slowest"]], [line["fastest"] - median]]
        bar = speeds.barh(place, median, xerr=spread, color=fill, capsize=2)
        speeds.bar_label(bar, [f"{median:,.0f}"], padding=4, fontsize=9)
        if peak := line["peak_bytes_per_rank"]:
            bar = memory.barh(place, peak / 1e9, color=fill)
            memory.bar_label(bar, fmt="%.2f", padding=4, fontsize=9)
    if limit := row.get("limit_tokens_per_second"):
        speeds.axvline(limit, color="black", linestyle=":")
        speeds.set_title(f"dotted: limit in fp32, {limit:,.0f}", loc="right", fontsize=8.5, pad=17)
    for axes in (speeds, memory):
        axes.set_yticks(range(len(contenders)), list(contenders) if axes is speeds else [])
        axes.set_ylim(max(len(contenders), 1) - 0.5, -0.5)
        axes.set_xlim(0, 1.15 * axes.get_xlim()[1])
        axes.spines[["top", "right"]].set_visible(False)


def plot(results: Line, path: Path) -> None:
    rows = list(results["rows"].values())
    heights = [max(len(row.get("contenders", ())), 1) for row in rows]
    figure = Figure(figsize=(11, 0.24 * sum(heights) + 0.8 * len(rows) + 0.4), layout="constrained")
    grid = figure.subplots(len(rows), 2, squeeze=False, width_ratios=[3, 1], height_ratios=heights)
    for row, (speeds, memory) in zip(rows, grid, strict=True):
        draw_row(row, speeds, memory)
    grid[-1][0].set_xlabel("Tokens a second: median and range")
    grid[-1][1].set_xlabel("Peak GB per rank")
    figure.savefig(path, dpi=110)
