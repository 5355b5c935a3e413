"""Timing, and printing what was timed as Markdown."""

import statistics
import time


class Times(list):
    """Durations in milliseconds."""

    @property
    def median(self):
        return statistics.median(self)

    @property
    def p95(self):
        return sorted(self)[min(int(len(self) * 0.95), len(self) - 1)]

    def __str__(self):
        return (
            f"{figure(self.median)} ({figure(self.p95)})" if len(self) > 5 else figure(self.median)
        )

    def of(self, work, *arguments):
        started = time.perf_counter()
        value = work(*arguments)
        self.append((time.perf_counter() - started) * 1000)
        return value


def repeat(work, times, warm_up=1):
    for _ in range(warm_up):
        work()
    measured = Times()
    for _ in range(times):
        measured.of(work)
    return measured


def figure(value):
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
