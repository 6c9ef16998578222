"""Tries generated programs for as long as it is asked to. It exits with 1 if any failed."""

import itertools
import pathlib
import random
import shutil
import tempfile
import time

from absl import app, flags, logging

from tests.generator import campaign, judge, shrinking

_MINUTES = flags.DEFINE_float("minutes", 10, "How long to run.", lower_bound=0)
_SEED = flags.DEFINE_integer("seed", None, "Decides the programs. By default it is random.")
_SHRINK = flags.DEFINE_float("shrink_seconds", 30, "The most time to spend on one failure.")


def _cases(seed):
    for batch in itertools.count():
        yield from campaign.drawn(f"{seed} {batch}", campaign.BATCH)
        campaign.forget()


def main(argv):
    if argv[1:]:
        raise app.UsageError(f"unexpected arguments: {argv[1:]}")
    logging.set_verbosity(logging.WARNING)
    seed = random.randrange(10**6) if _SEED.value is None else _SEED.value
    current = pathlib.Path(tempfile.mkdtemp(prefix="fuzz-"), "program.py")
    print(f"Seed {seed}. If the process aborts, the last program is in {current}.", flush=True)
    start, tally, failed, seen = time.monotonic(), campaign.Tally(), 0, set()
    end = start + 60 * _MINUTES.value
    for case in _cases(seed):
        current.write_text(case.script([x[0] for x in case.inputs(1)]))
        if failure := tally.add(judge.verdict(case)):
            failed += 1
            seconds = min(_SHRINK.value, end - time.monotonic())
            case, failure = shrinking.shrunk(case, failure, seconds)
            # Failures are alike if their programs differ only in settings and inputs.
            key = failure.kind, frozenset(part.text for part in case.parts if part.operands)
            if key not in seen:
                seen.add(key)
                heading = f"# Program {tally.programs}, after {time.monotonic() - start:.0f} s."
                print(f"\n{heading}\n{judge.report(case, failure)}", flush=True)
        if time.monotonic() > end:
            break
    shutil.rmtree(current.parent)
    print(
        f"\n{tally.programs} programs ran, and {tally.share:.0%} of their elements were judged. "
        f"{failed} failed, in {len(seen)} distinct ways."
    )
    return int(failed > 0)


if __name__ == "__main__":
    app.run(main)
