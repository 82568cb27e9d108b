"""Files of several named parts, such as FITS extensions: a verdict compares each with its namesake."""

from collections.abc import Sequence
from fractions import Fraction

from imgops.comparing.home import VERDICT
from imgops.errors import Disagreement
from imgops.job.inputs import Inputs, open_inputs
from imgops.resolve.agreement import require_same_metadata
from imgops.spec.options import OF_SEVERAL_PARTS, Options
from imgops.spec.values import METADATA_KINDS, Allowance, Selection
from imgops.spec.verdict import Verdict


def parts_of(inputs: Inputs) -> tuple[str, ...]:
    """The parts to compare, if there are several. One part meets one part, whatever they are called."""
    headers = [each.header for each in inputs.given if each.role == "operand"]
    parts = [header.form.parts for header in headers]
    if max(map(len, parts)) < 2:
        return ()
    if {*parts[0]} != {*parts[-1]}:
        first, second = (f"the parts {', '.join(each)}" if len(each) > 1 else "one part" for each in parts)
        raise Disagreement(
            f"{headers[0].name} has {first} but {headers[-1].name} has {second}; pick one with --select part="
        )
    # The tables belong to no part, so they are compared here. All else is compared part by part.
    ignored = tuple(kind for kind in METADATA_KINDS if kind != "tables" or inputs.options.ignores(kind))
    operands = [each for each in inputs.given if each.role == "operand"]
    require_same_metadata(operands, Options(inputs.options, ignore_metadata=ignored), VERDICT.needs(inputs.options, ()))
    return parts[0]


def with_part(inputs: Inputs, part: str) -> Inputs:
    selections = (*(each for each in inputs.options["select"] if each.axis != "part"), Selection("part", (part,)))
    options = Options(inputs.options | {"select": selections, OF_SEVERAL_PARTS: True})
    if "allow" in options:  # it is granted once, by `over_parts`, and not to each part
        options["allow"] = Allowance(Fraction(100), percent=True)
    return open_inputs(inputs.verb, options, inputs.operands, inputs.files, inputs.cache)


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
