"""`train`: one run from its request to its exported and scored weights."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Unpack

import torch
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers
from accelerate.utils import broadcast_object_list

from bp_zoo.console import note
from bp_zoo.data.options import DataKeywords, DataOptions
from bp_zoo.data.sources import open_source
from bp_zoo.data.summary import brief
from bp_zoo.errors import ZooError
from bp_zoo.evaluation.cost import cost
from bp_zoo.evaluation.history import History, history_of
from bp_zoo.evaluation.scoring import summary
from bp_zoo.files import sha256, write_json
from bp_zoo.machine import best_device, choose_precision, cores, hardware, keep_freed_memory, using_threads, versions
from bp_zoo.models.folder import WEIGHTS, save_model
from bp_zoo.models.names import load_model
from bp_zoo.training.loop import Loop, stop_requests
from bp_zoo.training.plan import Images, Plan, Request
from bp_zoo.training.run_folder import FORMAT, RunFolder, read_record, refuse_foreign


def train(
    model: str,
    data: str | Path,
    out: str | Path,
    *,
    recipe: str | Path | None = None,
    epochs: int | None = None,
    seed: int = 0,
    pretrained: bool | None = None,
    options: dict[str, Any] | None = None,
    precision: str = "auto",
    accumulate: int = 1,
    trackers: Sequence[str] = (),
    **data_options: Unpack[DataKeywords],
) -> dict[str, Any]:
    """Train a model into the folder `out`, or resume it there, and return the run's record.

    `out/model` is a timm folder. The record's `top1` and `top5` are those of that folder, reloaded, in fp32.
    `accumulate` cuts each process's share of a batch into that many pieces, to save memory. A resumed run
    remembers its `data_options`.
    """
    request = Request(str(model), str(data), str(recipe) if recipe else None, epochs, seed, pretrained, options or {})
    request.check()
    if accumulate < 1:
        raise ZooError(f"accumulate must be 1 or more, not {accumulate}")
    launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    precision = choose_precision(launched if precision == "auto" and launched != "no" else precision, best_device())
    folder = RunFolder(out)
    refuse_foreign(folder.path, folder.description.name)
    reading = DataOptions.given(data_options, data).over(folder.data_options())
    accelerator = make_accelerator(folder, trackers)
    with accelerator.local_main_process_first():  # one download and one check of the images for each machine
        source = open_source(data, reading)
        has_past = request.asks_for_weights and not reading.format1
        plan = Plan.of(request, Images.of(source, history_of(model, source) if has_past else None))
    return execute(plan, folder, accelerator, precision, accumulate)


def make_accelerator(folder: RunFolder, trackers: Sequence[str] = ()) -> Accelerator:
    available = [str(tracker) for tracker in get_available_trackers()]
    for name in set(trackers) - set(available):
        raise ZooError(f"the tracker {name!r} is unknown or not installed; available: {', '.join(available) or 'none'}")
    # Without cpu=True, torchrun's processes on a CPU would not cooperate. Precision is left to the learner,
    # because Accelerate fixes it for the life of the process.
    cpu = best_device().type == "cpu"
    return Accelerator(cpu=cpu, mixed_precision="no", log_with=list(trackers) or None, project_dir=folder.path)


def execute(plan: Plan, folder: RunFolder, accelerator: Accelerator, precision: str, accumulate: int) -> dict[str, Any]:
    """Carry out a planned run, or what is left of it."""
    setup = {
        "hardware": hardware(accelerator.device),
        "precision": precision,
        "processes": accelerator.num_processes,
        "accumulate": accumulate,
        "threads": torch.get_num_threads(),
    }
    with ExitStack() as stack:
        _claim(stack, plan, folder, accelerator, setup)
        if not folder.result.exists():
            first = read_record(folder.description)["setup"]
            if first["hardware"] == setup["hardware"] and first["processes"] == setup["processes"]:
                setup["threads"] = min(first["threads"], cores())  # the order of sums, hence the last bit, follows it
            stack.enter_context(using_threads(setup["threads"]))
            _finish(plan, folder, accelerator, setup)
        if accelerator.is_main_process:
            folder.checkpoint.unlink(missing_ok=True)
    return folder.record()


def _claim(stack: ExitStack, plan: Plan, folder: RunFolder, accelerator: Accelerator, setup: dict[str, Any]) -> None:
    """The first process takes the folder, and tells the others if it may not."""
    refusal = [""]
    if accelerator.is_main_process:
        facts: dict[str, Any] = {"model": plan.request.model, "base": plan.base}
        facts |= {"recipe_name": plan.recipe_name, "dataset": plan.request.data, "data": plan.images.facts}
        facts["data_options"] = plan.images.source.options.changed()
        given = {key: str(facts[key]).removeprefix("local-dir:") for key in ("model", "dataset", "recipe_name")}
        facts["local"] = [key for key, text in given.items() if Path(text).expanduser().exists()]
        try:
            stack.enter_context(folder.claimed(plan.identity, facts | {"setup": setup, "versions": versions()}))
        except ZooError as error:
            refusal = [str(error)]
    if broadcast_object_list(refusal)[0]:
        raise ZooError(refusal[0])


def _finish(plan: Plan, folder: RunFolder, accelerator: Accelerator, setup: dict[str, Any]) -> None:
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
    found, _ = loop.score(exported, "fp32")
    if accelerator.is_main_process:
        result = {"format": FORMAT, **summary(found, plan.images.test.hashes), "sha256": sha256(folder.model / WEIGHTS)}
        result |= cost(exported, loop.learner.preprocessing.framing.input_size) | {"metrics": state.metrics}
        result |= {"classes": exported.num_classes, "preprocessing": loop.learner.preprocessing.as_cfg()}
        last = {"setup": setup, "versions": versions()}
        if any(read_record(folder.description)[key] != value for key, value in last.items()):
            result["finished_with"] = last
        write_json(folder.result, result)
    accelerator.wait_for_everyone()
