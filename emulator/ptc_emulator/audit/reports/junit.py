"""The report as JUnit XML: a test case for each run, and for each variation that had none."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from click import unstyle

from ptc_emulator.audit.reports.scorecard import account
from ptc_emulator.audit.reports.text import safe, stale_entry
from ptc_emulator.audit.results import Report, Result, Status


def as_junit(report: Report) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="ptc-emulator audit", time=f"{report.seconds:.3f}")
    for name, results in report.by_variation.items():
        for result in results or [Result(name, name, Status.NEVER_EXERCISED)]:
            _add_case(suite, result)
    for entry in report.stale:
        case = SubElement(suite, "testcase", classname="audit.known", name=safe(entry))
        SubElement(case, "failure", message=stale_entry(entry))
    suite.set("tests", str(len(suite)))
    for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode") + "\n"


def _add_case(suite: Element, result: Result) -> None:
    group = safe(result.test) or f"audit.{result.variation}"
    case = SubElement(suite, "testcase", classname=group, name=result.id)
    case.set("time", f"{result.seconds:.3f}")
    story = unstyle(account(result, in_full=True))
    match result.status:
        case Status.FAILED:
            SubElement(case, "failure", message=safe(result.agent_did)).text = story
        case Status.WARNING:
            SubElement(case, "system-out").text = f"warning\n{story}"
        case Status.KNOWN:
            SubElement(case, "skipped", message="a known failure").text = story
        case Status.NOT_RUN | Status.NEVER_EXERCISED:
            SubElement(case, "skipped", message=result.status.value)
