"""`train`: one run from its request to its exported and scored weights."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Unpack

import torch
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers
from accelerate.utils import broadcast_object_list

from bp_zoo.data.sources import open_source
from bp_zoo.data.summary import brief
from bp_zoo.evaluation.cost import cost
from bp_zoo.evaluation.history import History, history_of
from bp_zoo.evaluation.scoring import accuracy
from bp_zoo.models.folder import WEIGHTS, save_model
from bp_zoo.models.names import load_model, parse_model
from bp_zoo.schema.data_options import DataKeywords, DataOptions
from bp_zoo.schema.formats import FORMAT, read_record
from bp_zoo.schema.model import Options
from bp_zoo.schema.run import Environment, RunDescription, RunRecord, RunResult, Setup
from bp_zoo.training.loop import Loop, stop_requests
from bp_zoo.training.plan import Images, Plan, Request
from bp_zoo.training.run_folder import Arithmetic, RunFolder, refuse_foreign
from bp_zoo.utils.console import note
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.files import sha256, write_json
from bp_zoo.utils.machine import (
    best_device,
    choose_precision,
    cores,
    hardware,
    keep_freed_memory,
    using_threads,
    versions,
)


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
    precision: str = "auto",
    accumulate: int | None = None,
    trackers: Sequence[str] = (),
    **data_options: Unpack[DataKeywords],
) -> RunRecord:
    """Train a model into the folder `out`, or resume it there, and return the run's record.

    `out/model` is a timm folder. The record's `top1` and `top5` are those of that folder, reloaded, in fp32.
    `accumulate` splits each process's share of a batch into that many micro-batches, to save memory. A resumed run
    remembers that, its precision and its `data_options`.
    """
    spec = parse_model(model)
    request = Request(spec, str(data), str(recipe) if recipe else None, epochs, seed, pretrained, options or {})
    request.check()
    folder = RunFolder(out)
    refuse_foreign(folder.path, folder.description_file.name)
    reading = DataOptions.given(data_options, data).over(folder.data_options())
    accelerator = make_accelerator(folder, trackers)
    arithmetic = choose_arithmetic(precision, accumulate, accelerator.num_processes, folder)
    with accelerator.local_main_process_first():  # one download and one check of the images for each machine
        source = open_source(data, reading)
        has_past = request.asks_for_weights and not reading.format1
        plan = Plan.of(request, Images.of(source, history_of(spec, source) if has_past else None))
    return execute(plan, folder, accelerator, arithmetic)


def choose_arithmetic(precision: str, accumulate: int | None, processes: int, folder: RunFolder) -> Arithmetic:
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
    chosen = Arithmetic(choose_precision(precision, best_device()), processes * accumulate)
    if stored and chosen != stored:
        began = f"in {stored.precision}, with {stored.micro_batches} as processes times --accumulate"
        raise ZooError(f"{folder.path} holds a different run, computed {began}; keep to that, or choose another folder")
    return chosen


def make_accelerator(folder: RunFolder, trackers: Sequence[str] = ()) -> Accelerator:
    available = [str(tracker) for tracker in get_available_trackers()]
    if unknown := [name for name in trackers if name not in available]:
        choices = ", ".join(available) or "none"
        raise ZooError(f"the tracker {unknown[0]!r} is unknown or not installed; available: {choices}")
    # Without cpu=True, torchrun's processes on a CPU would not cooperate. Precision is left to the learner,
    # because Accelerate fixes it for the life of the process.
    cpu = best_device().type == "cpu"
    return Accelerator(cpu=cpu, mixed_precision="no", log_with=list(trackers) or None, project_dir=folder.path)


def execute(plan: Plan, folder: RunFolder, accelerator: Accelerator, arithmetic: Arithmetic) -> RunRecord:
    """Carry out a planned run, or what is left of it."""
    setup = Setup(
        hardware=hardware(accelerator.device),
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
            _finish(plan, folder, accelerator, setup, began)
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


def _finish(plan: Plan, folder: RunFolder, accelerator: Accelerator, setup: Setup, began: Environment) -> None:
    keep_freed_memory()
    if accelerator.is_main_process:
        for line in brief(plan.images.source, plan.images.parts):
            note(line)
        note(f"{plan.request.model} on {plan.images.train.name}: recipe {plan.recipe_name}, {setup['precision']}")
    sharing = int(os.environ.get("LOCAL_WORLD_SIZE", torch.accelerator.device_count() or 1))
    readers = setup["threads"] if accelerator.device.type == "cpu" else max(1, cores() // sharing)
    loop = Loop(plan, accelerator, setup["precision"], setup["accumulate"], readers)
    accelerator.init_trackers("logs")
    try:
        with stop_requests() as stop:
            state = loop.run(folder, stop)
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()
    if accelerator.is_main_process:
        folder.write_metrics(state.metrics)
        images = plan.images
        stored = (
            History.of(images.source, images.train, images.test).after(images.past).save(folder.model, images.source)
        )
        save_model(loop.learner.reported, folder.model, training_data=stored)
    accelerator.wait_for_everyone()
    exported = load_model(folder.model).to(accelerator.device, memory_format=torch.channels_last)
    ranks, _ = loop.score(exported, "fp32")
    if accelerator.is_main_process:
        preprocessing = loop.learner.preprocessing
        result: RunResult = {
            "format": FORMAT,
            **accuracy(ranks, plan.images.test.hashes),
            "sha256": sha256(folder.model / WEIGHTS),
            **cost(exported, preprocessing.transform.input_size),
            "metrics": state.metrics,
            "classes": exported.num_classes,
            "preprocessing": preprocessing.as_cfg(),
        }
        if (began["setup"], began["versions"]) != (setup, versions()):
            result["finished_with"] = Environment(setup=setup, versions=versions())
        write_json(folder.result, result)
    accelerator.wait_for_everyone()
