"""The report as JSON."""

import json
from dataclasses import asdict

from ptc_emulator.audit.results import Report, Result, Status


def as_json(report: Report) -> str:
    data = {
        "subject": report.subject,
        "ok": report.ok,
        "seconds": round(report.seconds, 3),
        "counts": {status: report.counts[status] for status in Status if report.counts[status]},
        "variations": report.statuses,
        "causes": [
            {
                **_in_full(cause.example),
                "variations": cause.variations,
                "runs": [each.id for each in cause.results],
            }
            for cause in report.causes
        ],
        "runs": list(map(_in_full, report.results)),
        "notes": report.notes,
        "no_longer_failing": report.stale,
    }
    return json.dumps(data, indent=2) + "\n"


def _in_full(result: Result) -> dict[str, object]:
    fields = asdict(result) | {"seconds": round(result.seconds, 3)}
    if result.fix:
        fields |= {"api_did": result.api_did, "evidence": result.evidence}
    return {name: value for name, value in fields.items() if value != ""}
