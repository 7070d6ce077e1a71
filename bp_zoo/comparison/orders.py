"""What a comparison asks of a worker, and how the worker carries that out."""

import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from bp_zoo.comparison.estimate import Estimate, estimate
from bp_zoo.data.sources import open_source
from bp_zoo.schema.data_options import DataOptions
from bp_zoo.training.plan import Images, Plan, Request
from bp_zoo.training.processes import make_accelerator
from bp_zoo.training.run_folder import Arithmetic, RunFolder
from bp_zoo.training.train import execute
from bp_zoo.utils.errors import Stopped, ZooError, first_line, is_out_of_memory, memory_advice
from bp_zoo.utils.machine import using_threads
from bp_zoo.utils.stopping import stop_requests
from bp_zoo.utils.turns import taking_turns


@dataclass(frozen=True)
class Order:
    """One run, with everything that the comparison has decided for it."""

    request: Request
    out: Path
    reading: DataOptions
    arithmetic: Arithmetic


@cache
def _images(data: str, reading: str) -> Images:
    return Images.of(open_source(data, DataOptions.model_validate_json(reading)))


def _plan(order: Order) -> Plan:
    return Plan.of(order.request, _images(order.request.data, order.reading.model_dump_json()))


def _in_words(error: Exception) -> str:
    if isinstance(error, ZooError):
        return str(error)
    if is_out_of_memory(error):
        return memory_advice(error)
    traceback.print_exception(error)
    return first_line(error)


def estimated(order: Order, device: torch.device, cores: int) -> Estimate | str:
    """Return a run's estimate, or what went wrong."""
    try:
        with using_threads(cores), taking_turns(device):
            accelerator = make_accelerator(RunFolder(order.out), device)
            return estimate(_plan(order), accelerator, device, order.arithmetic, cores)
    except Exception as error:
        return _in_words(error)


def trained(orders: list[Order], device: torch.device, cores: int) -> list[str]:
    """Train the runs side by side, and return what went wrong in each: nothing, if it finished."""

    def run(order: Order) -> str:
        folder = RunFolder(order.out)
        try:
            with taking_turns(device):
                execute(_plan(order), folder, make_accelerator(folder, device), device, order.arithmetic, cores)
        except Stopped:
            raise
        except Exception as error:
            return _in_words(error)
        return ""

    with stop_requests(), using_threads(cores), ThreadPoolExecutor(len(orders)) as pool:
        return list(pool.map(run, orders)) if len(orders) > 1 else [run(orders[0])]
