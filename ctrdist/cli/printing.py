"""Results as text for people, or as JSON for scripts."""

import json
import shlex
from collections.abc import Callable, Container, Mapping, Sequence
from itertools import groupby
from typing import Any

from ctrdist.progress import Event, Note

_METRICS = (
    "auc",
    "grouped_auc",
    "logloss",
    "normalized_entropy",
    "calibration",
    "mse",
    "rmse",
    "mae",
    "accuracy",
    "rows",
)
_CLICK_DETAILS = ("rmse", "accuracy")
_MOST_SLICES = 30
_CAUSES = {"bad": "as bad", "drop_labels": "for data.drop_labels", "keep_negatives": "for data.keep_negatives"}


def show(result: Any, as_json: bool, as_text: Callable[[Any], str]) -> None:
    print(json.dumps(result, indent=2) if as_json else as_text(result))


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value if value.isprintable() else repr(value)  # data must not steer the terminal
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def _table(rows: Sequence[Sequence[Any]], left: Container[int] = (0,)) -> str:
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    padded = ([(cell.ljust if n in left else cell.rjust)(widths[n]) for n, cell in enumerate(row)] for row in cells)
    return "\n".join("  ".join(row).rstrip() for row in padded)


def _metrics_table(named: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
    first = named[0][1]
    keys = [key for key in _METRICS if key in first and not ("auc" in first and key in _CLICK_DETAILS)]
    rows: list[Sequence[Any]] = [("", *keys)]
    for name, metrics in named:
        each = {f"{name}, {label}": found for label, found in metrics.get("labels", {}).items()} or {name: metrics}
        rows += [(title, *(found.get(key) for key in keys)) for title, found in each.items()]
        if "weighted" in metrics:
            rows.append((f"{name}, weighted", *(metrics["weighted"].get(key) for key in keys)))
    return "\n".join(
        [_table(rows), *(_ranking_table(name, metrics) for name, metrics in named if metrics.get("ranked_users"))]
    )


def _ranking_table(name: str, metrics: Mapping[str, Any]) -> str:
    cutoffs = [key.removeprefix("hr") for key in metrics if key.startswith("hr@")]
    rows = [(f"  {kind}", *(metrics[kind + cutoff] for cutoff in cutoffs)) for kind in ("hr", "recall", "ndcg")]
    return _table([(f"{name}, {metrics['ranked_users']:,} users", *cutoffs), *rows])


def _skipped(result: Mapping[str, Any]) -> list[str]:
    causes = ", ".join(f"{rows:,} {_CAUSES[cause]}" for cause, rows in result.get("skipped_because", {}).items())
    totals = f"Read {result['read']:,} rows and used {result['used']:,}. " if "read" in result else ""
    example = [f"One bad row: {_cell(result['first_bad_row'])}"] if "first_bad_row" in result else []
    return [f"{totals}Skipped {causes}.", *example] if causes else []


def _unknown(shares: Mapping[str, float]) -> list[str]:
    ranked = sorted(((share, name) for name, share in shares.items() if share >= 0.0005), reverse=True)
    return ["Unknown ids: " + ", ".join(f"{name} {share:.1%}" for share, name in ranked)] if ranked else []


def run_metrics(metrics: Mapping[str, Any]) -> str:
    splits, train = [(name, metrics[name]) for name in ("valid", "test") if name in metrics], metrics["train"]
    before = [(f"{name}, before", found) for name, found in metrics.get("before", {}).items()]
    lines = [_metrics_table(sorted(splits + before, key=lambda row: not row[0].startswith("valid")))] if splits else []
    lines += [f"{name}: {values['note']}" for name, values in splits if "note" in values]
    lines += _skipped(metrics["data"])
    lines.append(f"{train['epochs']:.3g} epochs in {train['seconds']:.1f} s, at {train['rows_per_second']:,.0f} rows/s")
    return "\n".join(lines)


def evaluation(metrics: Mapping[str, Any]) -> str:
    slices = [(f"  {value or '(missing)'}", values) for value, values in metrics.get("by", {}).items()]
    lines = [_metrics_table([(metrics.get("split", "all"), metrics), *slices[:_MOST_SLICES]])]
    if slices[_MOST_SLICES:]:
        lines.append(f"  and {len(slices) - _MOST_SLICES:,} rarer values, which --json lists")
    if "note" in metrics:
        lines.append(metrics["note"])
    return "\n".join(lines + _skipped(metrics) + _unknown(metrics["unknown"]))


def prediction(summary: Mapping[str, Any]) -> str:
    written = f"Wrote {summary['rows']:,} scores to {summary['output']}"
    return "\n".join([written, *_skipped(summary), *_unknown(summary["unknown"])])


def recommendations(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = []
    for user, group in groupby(rows, lambda row: row["user"]):
        listed = list(group)
        keys = [key for key in ("rank", "item", "title", "score") if key in listed[0]]
        unknown = ", whom the model does not know, the most popular items" * (listed[0]["basis"] == "popularity")
        table = _table([keys, *([row[key] for key in keys] for row in listed)], left=range(1, len(keys) - 1))
        lines += [f"For user {_cell(user)}{unknown}:", table]
    return "\n".join(lines) or "There is no unseen item to recommend."


def recommended_to_file(summary: Mapping[str, Any]) -> str:
    return f"Wrote {summary['rows']:,} recommendations for {summary['users']:,} users to {summary['output']}"


def drafted(draft: Mapping[str, Any]) -> str:
    columns = [
        (c["name"], c["type"], None if c["missing"] is None else f"{c['missing']:.1%}", c["distinct"], c["note"])
        for c in draft["columns"]
    ]
    extent = f"{draft['rows']:,} rows" if draft["complete"] else f"the first {draft['rows']:,} rows"
    return (
        f"{_table([('column', 'type', 'missing', 'distinct', ''), *columns], left=(0, 1, 4))}\n"
        f"Wrote {draft['output']} from {extent}. Next: ctrdist train {shlex.quote(draft['output'])}"
    )


def prepared(summary: Mapping[str, Any]) -> str:
    splits = [
        ("", *summary["splits"]["train"]),
        *((name, *split.values()) for name, split in summary["splits"].items()),
    ]
    tables = summary["tables"]
    where = f"{len(tables)} tables with {sum(tables.values()):,} rows in all. The store is in {summary['store']}"
    return "\n".join([_table(splits), *_skipped(summary["rows"]), where])


def models(entries: Sequence[Mapping[str, Any]]) -> str:
    lines = []
    for entry in entries:
        lines.append(f"{entry['name']:11} {entry['task']:6} {entry['description']}")
        if options := " ".join(f"{key}={json.dumps(v, separators=(',', ':'))}" for key, v in entry["options"].items()):
            lines.append(f"{'':18} {options}")
    return "\n".join(lines)


def checkup(report: Mapping[str, Any]) -> str:
    entries = {
        "packages": ", ".join(f"{name} {version}" for name, version in report["versions"].items()),
        "machine": f"{report['threads']} threads, {report['memory_gb']} GB, {', '.join(report['gpus']) or 'no GPU'}",
        "one worker": f"ready, on {report['device']} in {report['precision']}",
        "compilation": "ready" if report["compiler"] else "off: it needs a C++ compiler and Python's headers",
        "more workers": report["sharding_problem"] or "ready",
    }
    return "\n".join(f"{name:13} {text}" for name, text in entries.items())


def cluster_checkup(report: Mapping[str, Any]) -> str:
    checks = {
        "parity": f"{report['workers']} workers against one",
        "resume": "stopped and resumed against uninterrupted",
    }
    return "\n".join(
        f"{'passed' if gap <= report['tolerance'] else 'FAILED'}  {checks[name]}: weights differ by at most {gap:.2g}"
        for name, gap in report["largest_differences"].items()
    )


def _size(count: int) -> str:
    return f"{count / 1e9:,.2f} GB" if count >= 1e9 else f"{count / 1e6:,.2f} MB"


def planned(plan: Mapping[str, Any]) -> str:
    tables = [(each["name"], each["rows"], _size(each["bytes"]), each["placement"]) for each in plan["tables"]]
    gpus = f"GPUs of {_size(plan['gpu_memory'])} and " * (plan["device"] == "cuda")
    lines = [
        f"{plan['model']} on {plan['workers']} {plan['device']} workers, batch {plan['batch_size']:,}. "
        f"A node has {plan['workers_per_node']} of them, {gpus}{_size(plan['host_memory'])} of memory.",
        f"These are estimates, from {plan['basis']}.",
        "",
        _table([("table", "rows", "size", "placement"), *tables], left=(0, 3)),
    ]
    sections = {f"{place} memory for each worker": parts for place, parts in plan["memory"].items()}
    for title, parts in (sections | {"sent by each worker in a step": plan["sent_per_step"]}).items():
        lines += ["", _table([(title, ""), *((f"  {part.replace('_', ' ')}", _size(n)) for part, n in parts.items())])]
    return "\n".join([*lines, "", f"It does not fit: {plan['problem']}" if plan["problem"] else "It fits."])


def exported(summary: Mapping[str, Any]) -> str:
    check = summary["check"]
    lines = [
        f"Wrote {_size(summary['bytes'])} to {summary['output']}, with {summary['bits']}-bit tables.",
        f"On {check['rows']:,} {check['from']} rows, its scores differ from the run's by at most "
        f"{check['largest_difference']:.2g}.",
    ]
    if metric := check.get("metric"):
        lines.append(f"There, its {metric['name']} is {_cell(metric['export'])}, and the run's {_cell(metric['run'])}.")
    if summary["onnx"]:
        lines.append(f"ONNX Runtime's scores differ from its own by at most {check['onnx_largest_difference']:.2g}.")
    return "\n".join(lines)


def explained(found: Mapping[str, Any]) -> str:
    fields = found["importance"]
    table = _table([list(fields[0]), *(list(field.values()) for field in fields)])
    return f"{table}\nFrom {found['rows']:,} rows. The pictures are in {found['output']}/index.html"


def swept(found: Mapping[str, Any]) -> str:
    best, counts = found["best"], ", ".join(f"{count} {status}" for status, count in found["statuses"].items())
    settings = [(f"  {key}", json.dumps(value)) for key, value in best["settings"].items()]
    return "\n".join(
        [
            f"Trials: {counts}. They took {found['epochs']:.4g} epochs, of {found['epochs_allowed']:,} allowed.",
            f"The best is trial {best['trial']}, with a validation {found['monitor']} of {best['value']:.4f}:",
            _table(settings, left=(0, 1)) if settings else "  the base config, unchanged",
            f"Next: ctrdist train {shlex.quote(found['best_config'])}",
        ]
    )


def benchmarked(results: Mapping[str, Any]) -> str:
    return f"{results['markdown']}\nThese tables are in {results['output']}, as results.md, .csv and .json."


def note(event: Event) -> None:
    if isinstance(event, Note):
        print(event.text, flush=True)
