"""`check`'s verdicts, as text and as JSON."""

import dataclasses
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jax_ascend_ops._cli import check_files, terminal
from jax_ascend_ops._cli.array_files import ArrayFile
from jax_ascend_ops._testing.ascend_checker import cann, locations
from jax_ascend_ops._testing.ascend_checker.verdicts import Element, Verdict
from jax_ascend_ops._testing.references import judge
from jax_ascend_ops._testing.sweeps import tally
from jax_ascend_ops._tiling.planning import Plan

_ASIDE = " (does not decide)"


class Output(NamedTuple):
    """One of the kernel's results: the function that it computes, its dump, and how it fared."""

    name: str
    file: ArrayFile
    verdict: Verdict
    plan_notes: Sequence[str] = ()

    @property
    def title(self) -> str:
        results = f"{self.verdict.size:,} {self.file.dtype} results of {self.name}"
        return terminal.printable(f"{self.file.path}: {results}")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _notes(output: Output) -> list[str]:
    """What may make the verdict, or the place of the errors, mislead."""
    verdict, file = output.verdict, output.file
    notes = list(output.plan_notes)
    if (result := verdict.cann_result) and result.nonfinite and result.passes("mixed"):
        notes.append(
            f"A NaN or an infinity is wrong or missing in {_counted(result.nonfinite, 'element')}. "
            "The mixed tolerance passes nonetheless, as it limits only finite errors."
        )
    # Where every file is padded alike, only the errors give the padding away.
    first, unit = verdict.wrong.first, check_files.PADDING_BYTES // file.dtype.itemsize
    if first and verdict.size == file.size and file.size % unit == 0 and file.size - first < unit:
        notes.append(
            f"Every wrong element is in the file's last {check_files.PADDING_BYTES} bytes. "
            "If those are padding, give the true length with --count."
        )
    return notes


def _numbers(**values: Any) -> dict[str, Any]:
    return {key: tally.json_number(value) for key, value in values.items()}


def _element_as_json(element: Element) -> dict[str, Any]:
    inputs = [tally.json_number(x) for x in element.inputs]
    return {
        "index": element.index,
        "input": inputs[0] if len(inputs) == 1 else inputs or None,
        **_numbers(got=element.got, wanted=element.wanted, error=element.error),
    }


def _places_as_json(places: locations.Places) -> dict[str, Any]:
    report = {"count": places.count, "first": places.first, "last": places.last}
    if places.plan is None:
        return report
    return report | {
        "cores": places.cores(),
        "tiles": places.tiles(),
        "only_in_tails": places.only_in_tails,
        "summary": places.summary() if places.count else None,
    }


def _plan_as_json(plan: Plan) -> dict[str, Any]:
    soc = dataclasses.asdict(plan.soc)
    return {"soc": soc, "num_blocks": len(plan.blocks), "tile_size": plan.tile_size}


def _output_as_json(output: Output) -> dict[str, Any]:
    verdict, result = output.verdict, output.verdict.cann_result
    return {
        "op": output.name,
        "file": str(output.file.path),
        "passed": verdict.passed,
        "count": verdict.size,
        **_numbers(bound=verdict.rules.bound, max_ulp=verdict.max_error),
        "unit": verdict.unit,
        "misrounded": verdict.misrounded,
        "over_bound": verdict.over_bound,
        "beyond_limit": verdict.beyond_limit,
        "standard": verdict.rules.standard,
        "cann": result
        and _numbers(mere=result.mere, mare=result.mare, threshold=result.threshold)
        | {"passed": result.passes("mere-mare")},
        "mixed": result
        and _numbers(matched=result.matched, max_abs_error=result.max_abs_error, limit=result.limit)
        | {"over_limit": result.over_limit, "nonfinite": result.nonfinite}
        | {"passed": result.passes("mixed")},
        "plan": verdict.plan and _plan_as_json(verdict.plan),
        "wrong": _places_as_json(verdict.wrong),
        "far_off": _places_as_json(verdict.far_off),
        "worst": [_element_as_json(element) for element in verdict.worst],
        "notes": _notes(output),
    }


def as_json(outputs: Sequence[Output]) -> str:
    passed = all(output.verdict.passed for output in outputs)
    reports = [_output_as_json(output) for output in outputs]
    return json.dumps({"dtype": str(outputs[0].file.dtype), "passed": passed, "outputs": reports})


def _word(passed: bool) -> str:
    return "passed" if passed else "FAILED"


def _bound_lines(verdict: Verdict) -> Iterator[str]:
    bound, largest = verdict.rules.bound, judge.spell_error(verdict.max_error)
    heading = {"ulp": "ULP  ", "absolute": "ABS  ", "integer": "EXACT"}[verdict.unit]
    others = f"{verdict.misrounded:,} {'unequal' if verdict.unit == 'integer' else 'misrounded'}"
    if bound == math.inf:
        yield f"{heading} max {largest}, {others}{_ASIDE}"
    else:
        yield (
            f"{heading} {_word(not verdict.over_bound)}: max {largest}, "
            f"{verdict.over_bound:,} over the bound of {bound:g}, {others}"
        )
    if verdict.beyond_limit:
        yield f"      {verdict.beyond_limit:,} inputs lie beyond the range of this bound"


def _cann_lines(verdict: Verdict) -> Iterator[str]:
    if (result := verdict.cann_result) is None:
        yield f"CANN  has no test for {verdict.dtype}"
        return
    aside = {s: "" if s == verdict.rules.standard else _ASIDE for s in cann.STANDARDS}
    yield (
        f"CANN  {_word(result.passes('mere-mare'))}: "
        f"MERE {result.mere:.3g} (limit {result.threshold:.3g}), "
        f"MARE {result.mare:.3g} (limit {cann.MARE_FACTOR * result.threshold:.3g})"
        f"{aside['mere-mare']}"
    )
    percent = math.floor(round(result.matched * 1e4, 9)) / 100  # A miss never reads as 99%.
    nonfinite = f", {result.nonfinite:,} not finite" if result.nonfinite else ""
    yield (
        f"MIXED {_word(result.passes('mixed'))}: "
        f"{percent:g}% match (needs {cann.LEAST_MATCHED:.0%}), "
        f"max error {result.max_abs_error:.3g}, {result.over_limit:,} over the limit"
        f" of {result.limit:g}{nonfinite}{aside['mixed']}"
    )


def _place_lines(verdict: Verdict) -> Iterator[str]:
    wrong, far_off = verdict.wrong, verdict.far_off
    if (plan := verdict.plan) is None:
        return
    blocks = _counted(len(plan.blocks), "block")
    yield f"on {plan.soc.name}, in {blocks} with tiles of {plan.tile_size:,}:"
    if verdict.passed and not wrong.count:
        yield "  every element passes"
        return
    if not wrong.count:
        yield "  no element is wrong by itself; only the mean error is too large"
        return
    yield f"  every wrong element is {wrong.summary()}"
    yield f"    {wrong.details()}"
    if far_off.count and far_off.summary() != wrong.summary():
        yield f"  every one that also misses the mixed tolerance is {far_off.summary()}"
        yield f"    {far_off.details()}"


def _element_as_text(element: Element, verdict: Verdict) -> str:
    def spell(value: float) -> str:
        return str(value) if isinstance(value, int) else judge.spell(value)

    inputs = f" x = {', '.join(map(spell, element.inputs))}:" if element.inputs else ""
    error = judge.spell_error(element.error)
    return (
        f"  [{element.index}]{inputs} got {spell(element.got)}, wanted {spell(element.wanted)}, "
        + (f"{error} ULP" if verdict.unit == "ulp" else f"off by {error}")
    )


def _output_as_text(output: Output) -> str:
    verdict = output.verdict
    lines = [output.title, *_bound_lines(verdict), *_cann_lines(verdict), *_place_lines(verdict)]
    lines += [f"note: {note}" for note in _notes(output)]
    if verdict.worst:
        lines += ["worst elements:", *(_element_as_text(each, verdict) for each in verdict.worst)]
    return "\n".join(map(terminal.printable, lines))


def as_text(outputs: Sequence[Output]) -> str:
    return "\n\n".join(map(_output_as_text, outputs))
