"""`train`: one run from its request to its exported and scored weights."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Unpack

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from bp_zoo.data.partition import Partition, partition
from bp_zoo.data.sources import open_source
from bp_zoo.data.summary import brief
from bp_zoo.evaluation.by_class import Predictions
from bp_zoo.evaluation.cost import cost
from bp_zoo.evaluation.history import History, history_of
from bp_zoo.evaluation.liveness import constant_in_words
from bp_zoo.evaluation.scoring import accuracy
from bp_zoo.models.folder import WEIGHTS, save_model
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.models.names import load_model, parse_model
from bp_zoo.schema.data_options import DataKeywords, DataOptions
from bp_zoo.schema.formats import FORMAT, read_record
from bp_zoo.schema.model import Options
from bp_zoo.schema.run import Environment, RunDescription, RunRecord, RunResult, Setup
from bp_zoo.training.learner import Learner
from bp_zoo.training.loop import Loop
from bp_zoo.training.plan import Images, Plan, Request
from bp_zoo.training.processes import local_processes, make_accelerator, once_per_machine
from bp_zoo.training.run_folder import Arithmetic, RunFolder, refuse_foreign
from bp_zoo.utils.console import note
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.files import sha256, write_json
from bp_zoo.utils.machine import (
    choose_device,
    choose_precision,
    cores,
    hardware,
    keep_freed_memory,
    memory_format,
    using_threads,
    versions,
)
from bp_zoo.utils.stopping import stop_requests
from bp_zoo.utils.turns import taking_turns


def train(
    model: str,
    data: str | Path,
    out: str | Path,
    *,
    recipe: str | Path | None = None,
    epochs: int | None = None,
    seed: int = 0,
    pretrained: bool | None = None,
    options: Options | None = None,
    device: str = "auto",
    precision: str = "auto",
    accumulate: int | None = None,
    trackers: Sequence[str] = (),
    **data_options: Unpack[DataKeywords],
) -> RunRecord:
    """Train a model into the folder `out`, or resume it there, and return the run's record.

    `out/model` is a timm folder. The record's `top1` and `top5` are those of that folder, reloaded, in fp32.
    `accumulate` splits each process's share of a batch into that many micro-batches, to save memory. A resumed run
    remembers that, its recipe, its precision and its `data_options`.
    """
    spec = parse_model(model)
    if spec.module is not None:
        raise ZooError("a run must be able to resume, so save the model with save_model and train from that folder")
    folder = RunFolder(out)
    refuse_foreign(folder.path, folder.description_file.name)
    recipe_name, begun = folder.recipe(str(recipe) if recipe else None)
    request = Request(spec, str(data), recipe_name, epochs, seed, pretrained, options or {}, begun)
    request.check()
    reading = DataOptions.given(data_options, data).over(folder.data_options())
    chosen = choose_device(device)
    accelerator = make_accelerator(folder, chosen, trackers)
    if accelerator.num_processes > 1:
        chosen = accelerator.device
    arithmetic = choose_arithmetic(precision, accumulate, accelerator.num_processes, folder, chosen)
    source = open_source(data, reading)

    def examine() -> tuple[Partition, History]:
        past = history_of(spec, source) if request.asks_for_weights and not reading.format1 else History()
        return partition(source, past.trained), past

    images = Images.of_parts(source, *once_per_machine(examine, accelerator))
    with accelerator.local_main_process_first():  # one download of the weights
        plan = Plan.of(request, images)
    with taking_turns(chosen):
        return execute(plan, folder, accelerator, chosen, arithmetic, max(1, cores() // local_processes()))


def choose_arithmetic(
    precision: str, accumulate: int | None, processes: int, folder: RunFolder, device: torch.device
) -> Arithmetic:
    """Return what the user asks for. Where they leave it open, that is what the folder's run was computed with."""
    if accumulate is not None and accumulate < 1:
        raise ZooError(f"accumulate must be 1 or more, not {accumulate}")
    launched, stored = os.environ.get("ACCELERATE_MIXED_PRECISION", "no"), folder.arithmetic()
    if precision == "auto" and stored:
        precision = stored.precision
    elif precision == "auto" and launched != "no":
        precision = launched
    if accumulate is None:
        accumulate = max(1, stored.micro_batches // processes) if stored else 1
    chosen = Arithmetic(choose_precision(precision, device), processes * accumulate)
    if stored and chosen != stored:
        began = f"in {stored.precision}, with {stored.micro_batches} as processes times --accumulate"
        raise ZooError(f"{folder.path} holds a different run, computed {began}; keep to that, or choose another folder")
    return chosen


def execute(
    plan: Plan, folder: RunFolder, accelerator: Accelerator, device: torch.device, arithmetic: Arithmetic, readers: int
) -> RunRecord:
    """Carry out a planned run, or what is left of it. Beside a GPU, `readers` cores decode images."""
    setup = Setup(
        hardware=hardware(device),
        precision=arithmetic.precision,
        processes=accelerator.num_processes,
        accumulate=arithmetic.micro_batches // accelerator.num_processes,
        threads=torch.get_num_threads(),
    )
    with ExitStack() as stack:
        _claim(stack, folder, _describe(plan, arithmetic, setup), accelerator)
        if not folder.result.exists():
            began = read_record(folder.description_file, Environment)
            first = began["setup"]
            if first["hardware"] == setup["hardware"] and first["processes"] == setup["processes"]:
                setup["threads"] = min(first["threads"], cores())  # the order of sums, hence the last bit, follows it
            stack.enter_context(using_threads(setup["threads"]))
            keep_freed_memory()
            if accelerator.is_main_process:
                _announce(plan, device, setup)
            learner = Learner(plan.model, plan.recipe, plan.request.seed, accelerator, device, setup["precision"])
            loop = Loop(plan, learner, setup["accumulate"], setup["threads"] if device.type == "cpu" else readers)
            _finish(loop, folder, setup, began)
        if accelerator.is_main_process:
            folder.checkpoint.unlink(missing_ok=True)
    return folder.record()


def _describe(plan: Plan, arithmetic: Arithmetic, setup: Setup) -> RunDescription:
    typed = {"model": plan.request.model.name, "dataset": plan.request.data, "recipe_name": plan.recipe_name}
    return {
        "format": FORMAT,
        **plan.spec(arithmetic),
        "model": typed["model"],
        "base": plan.base,
        "recipe_name": plan.recipe_name,
        "dataset": plan.request.data,
        "data": plan.images.facts,
        "data_options": plan.images.source.options.changed(),
        "local": [key for key, text in typed.items() if Path(text.removeprefix("local-dir:")).expanduser().exists()],
        "setup": setup,
        "versions": versions(),
    }


def _claim(stack: ExitStack, folder: RunFolder, description: RunDescription, accelerator: Accelerator) -> None:
    """Take the folder in the first process, and raise in all of them if it is refused."""
    refusal = [""]
    if accelerator.is_main_process:
        try:
            stack.enter_context(folder.claimed(description))
        except ZooError as error:
            refusal = [str(error)]
    if broadcast_object_list(refusal)[0]:
        raise ZooError(refusal[0])


def _announce(plan: Plan, device: torch.device, setup: Setup) -> None:
    where = f"{device} ({setup['hardware']}), {setup['precision']}"
    note(f"{plan.request.model} on {plan.images.train.name}: recipe {plan.recipe_name}, {where}")
    for line in brief(plan.images.source, plan.images.parts):
        note(line)


def _finish(loop: Loop, folder: RunFolder, setup: Setup, began: Environment) -> None:
    plan, accelerator, device = loop.plan, loop.accelerator, loop.device
    accelerator.init_trackers("logs")
    try:
        with stop_requests() as stop:
            state = loop.run(folder, stop)
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()
    if accelerator.is_main_process:
        folder.write_metrics(state.metrics)
        stored = plan.images.history.save(folder.model, plan.images.source)
        save_model(loop.learner.reported, folder.model, training_data=stored)
    accelerator.wait_for_everyone()
    exported = load_model(folder.model).to(device, memory_format=memory_format(device))
    predictions, _ = loop.scorer.score(exported, "fp32")
    gates = loop.scorer.gates(exported) if attention_blocks(exported) else None
    if accelerator.is_main_process:
        preprocessing = loop.learner.preprocessing
        references = {"commonest_class": Predictions.by_frequency(plan.images.train, plan.images.test).scores()}
        predictions.write(folder.predictions, plan.images.test)
        result: RunResult = {
            "format": FORMAT,
            **accuracy(predictions.ranks, plan.images.test.hashes),
            "sha256": sha256(folder.model / WEIGHTS),
            **cost(exported, preprocessing.transform.input_size),
            "metrics": state.metrics,
            "classes": exported.num_classes,
            "preprocessing": preprocessing.as_cfg(),
            "by_class": predictions.by_class(),
            "references": references | ({"linear_probe": state.probe} if state.probe else {}),
        }
        if gates:
            result["gates"] = gates
            if warning := constant_in_words(exported, gates["variation"]):
                note(warning)
        if (began["setup"], began["versions"]) != (setup, versions()):
            result["finished_with"] = Environment(setup=setup, versions=versions())
        write_json(folder.result, result)
    accelerator.wait_for_everyone()
