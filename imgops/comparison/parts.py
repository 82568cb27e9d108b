"""Files of several named parts, such as FITS extensions: a verdict compares each with its namesake."""

from collections.abc import Sequence
from fractions import Fraction

from imgops.core.option_values import METADATA_KINDS, Allowance, AxisSelection
from imgops.core.results import Verdict
from imgops.errors import Disagreement
from imgops.pipeline.context import JobContext
from imgops.pipeline.plan.agreement import require_same_metadata
from imgops.pipeline.run import open_job


def parts_of(context: JobContext) -> tuple[str, ...]:
    """The parts to compare, if there are several. One part meets one part, whatever they are called."""
    headers = [each.header for each in context.inputs if each.role == "operand"]
    parts = [header.spec.parts for header in headers]
    if max(map(len, parts)) < 2:
        return ()
    if {*parts[0]} != {*parts[-1]}:
        first, second = (f"the parts {', '.join(each)}" if len(each) > 1 else "one part" for each in parts)
        raise Disagreement(
            f"{headers[0].name} has {first} but {headers[-1].name} has {second}; pick one with --select part="
        )
    # The tables belong to no part, so they are compared here. All else is compared part by part.
    ignored = tuple(kind for kind in METADATA_KINDS if kind != "tables" or context.options.ignores(kind))
    operands = [each for each in context.inputs if each.role == "operand"]
    require_same_metadata(
        operands, context.options._replace(ignore_metadata=ignored), context.operation.requirements(context.options, ())
    )
    return parts[0]


def with_part(context: JobContext, part: str) -> JobContext:
    selections = (*(each for each in context.options.select if each.axis != "part"), AxisSelection("part", (part,)))
    options = context.options._replace(select=selections, is_one_of_several_parts=True)
    if options.allow:  # it is granted once, by `over_parts`, and not to each part
        options = options._replace(allow=Allowance(Fraction(100), percent=True))
    return open_job(context.operation, options, context.operands, context.files, context.cache)


def over_parts(parts: Sequence[str], verdicts: Sequence[Verdict], allow: Allowance | None) -> Verdict:
    """Return the counts of all the parts, and the other figures of the first that fails, or else differs."""
    pixels, differing = (sum(getattr(verdict, name) or 0 for verdict in verdicts) for name in ("pixels", "differing"))
    if allow and not allow.admits(differing, pixels):
        verdicts = [verdict._replace(equal=False) if verdict.differing else verdict for verdict in verdicts]
    part, shown = min(zip(parts, verdicts, strict=True), key=lambda each: (each[1].equal, not each[1].max))
    failing = [name for name, verdict in zip(parts, verdicts, strict=True) if not verdict.equal]
    notes = [f"the parts that differ: {', '.join(failing)}" if failing else None, shown.message]
    shown = shown._replace(worst=shown.worst and shown.worst._replace(part=part), part=part)
    shown = shown._replace(message="; ".join(filter(None, notes)) or None)
    if any(verdict.pixels is None for verdict in verdicts):
        return shown
    return shown._replace(pixels=pixels, differing=differing)
