"""A board's outcome in plain words."""

from collections.abc import Iterator

import numpy as np

from bp_zoo.analysis.dunnett import alpha_of
from bp_zoo.analysis.family import BETTER, NOISE, ONE_SEED, WORSE, Difference
from bp_zoo.analysis.verdict import Outcome, VariantResult
from bp_zoo.attention import BLOCKS
from bp_zoo.schema.model import PLAIN, STATIC
from bp_zoo.schema.score import METRICS

UNRANKED = "A screening: a run this short shows that a block learns, and does not rank it."


def gates_died(variant: VariantResult) -> bool:
    """Return whether most of a network's blocks ended constant, though they are meant to depend on the image."""
    block = BLOCKS.get(variant.first["block"])
    return bool(variant.live_gates and not variant.mostly_live and (not block or block.layer.sees_image))


def reference(outcome: Outcome, name: str, metric: str) -> float | None:
    """Return the mean score of a reference classifier over the plain network's runs, if they all have it."""
    values = [run.get("references", {}).get(name, {}).get(metric) for run in outcome.variants[0].plain.values()]
    return float(np.mean(np.array(values))) if values and None not in values else None


def summary(outcome: Outcome) -> str:
    """Return the verdict, then what a user needs in order to choose a block."""
    if not all(variant.ranked for variant in outcome.variants):
        return UNRANKED
    lead = "Verdict" if outcome.metric == "top1" else f"Verdict on {METRICS[outcome.metric]}"
    sentences = [f"{lead}: {_verdicts(outcome)}", *_choice(outcome), *_causes(outcome), *_cautions(outcome)]
    return ". ".join(sentences) + "."


def _differences(outcome: Outcome, verdict: str) -> dict[str, Difference]:
    found = {variant.block: variant.difference for variant in outcome.variants}
    return {block: each for block, each in found.items() if each and each.verdict == verdict}


def _ruled_out(outcome: Outcome, noise: dict[str, Difference]) -> str:
    """Return the gain that all these intervals exclude. A noisy block is named, and does not set the others' bound."""
    top = {block: each.mean + (each.margin or 0) for block, each in noise.items()}
    steady = [block for block in noise if not outcome.family.is_noisy(block)]
    widest = max(steady or noise, key=lambda block: top[block])
    beyond = ", ".join(block for block in noise if top[block] > top[widest])
    return noise[widest].ruled_out + (f", except perhaps for {beyond}, whose runs vary more" if beyond else "")


def _verdicts(outcome: Outcome) -> str:
    better, worse, noise, untested = (_differences(outcome, each) for each in (BETTER, WORSE, NOISE, ONE_SEED))
    if not (better or worse or noise):
        if untested:
            return ONE_SEED
        return "no block has a finished run" if outcome.variants[0].plain else "the plain network has no finished run"
    if better:
        gain = better.pop(winner := next(iter(better)))
        clauses = [f"{winner} wins, {gain.mean:.2f} ± {gain.margin:.2f} points above the plain network"]
    else:
        bound = f" ({_ruled_out(outcome, noise)})" if noise else ""
        clauses = [f"no block {'beats' if worse else 'differs from'} the plain network beyond noise{bound}"]
    others = (("also above it", better), ("below it", worse), ("one seed only", untested))
    return "; ".join(clauses + [f"{words}: {', '.join(blocks)}" for words, blocks in others if blocks])


def _choice(outcome: Outcome) -> Iterator[str]:
    contenders, runs = outcome.family.contenders, {variant.block: variant.first for variant in outcome.variants}
    if len(contenders) == 1:
        yield f"The best is {contenders[0]}"
    elif contenders:
        cheapest = min(contenders, key=lambda block: (runs[block]["params"], runs[block]["macs"], block != PLAIN))
        yield f"Cannot be told from the best: {', '.join(contenders)}; the cheapest of these is {cheapest}"


def _causes(outcome: Outcome) -> Iterator[str]:
    """Say whether each gain comes from attention, as far as the controls show."""
    better, family = _differences(outcome, BETTER), outcome.family
    gaining = [each for each in outcome.variants if each.block in better and each.block != STATIC]
    for variant in gaining:
        lost = variant.held_loss
        held = "" if lost is None else f", and its top-1 moves by {-lost:+z.2f} with its gates held at their means"
        if gates_died(variant):
            yield f"The gain of {variant.block} is not from attention: most of its gates are constant{held}"
        elif STATIC not in family.tested:
            continue
        elif (lead := family.between(variant.block, STATIC)).verdict == BETTER:
            yield f"The gain of {variant.block} needs the image: it is {lead.mean:.2f} above {STATIC}{held}"
        else:
            yield f"The gain of {variant.block} may come from extra parameters: it is not clearly above {STATIC}{held}"
    if STATIC not in family.tested and not all(map(gates_died, gaining)):
        yield f"Add the block {STATIC} to learn whether the gains come from attention or from extra parameters"


def _cautions(outcome: Outcome) -> Iterator[str]:
    if dead := [variant.block for variant in outcome.variants if gates_died(variant)]:
        yield f"Most gates ended constant in {', '.join(dead)}, so attention was hardly tested there"
    if any(variant.block != PLAIN and not variant.live_gates for variant in outcome.variants):
        yield "Not every block's gates were measured, and a block whose gates are constant is no test of attention"
    best = max(variant.mean(outcome.metric) or 0 for variant in outcome.variants)
    if (guess := reference(outcome, "commonest_class", outcome.metric)) is not None and best <= guess + 1e-3:
        yield f"No network is better than always guessing the commonest class ({guess:.2f})"
    if (look := outcome.family.look) > 1:
        level = f"{100 * (1 - alpha_of(look)):.4g}%"
        yield f"Seeds were added after a verdict, so this is look {look}, and its intervals are widened to {level}"
