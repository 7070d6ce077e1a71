from types import SimpleNamespace

import pytest
import torch

from bp_zoo.evaluation import speed
from bp_zoo.evaluation.speed import TimedModel, measure_speeds


def test_peak_memory_counts_weights_and_live_activations():
    layers = torch.nn.Sequential(*(torch.nn.Conv2d(8, 8, 1, bias=False) for _ in range(6)))
    one_map = 32 * 8 * 32 * 32 * 4 / 1e6
    measured = measure_speeds({"six": TimedModel(lambda: layers, (8, 32, 32))}, rounds=2, budget=0)
    assert measured["six"]["peak_mb"] == pytest.approx(3 * one_map, abs=0.06)


@pytest.mark.parametrize("start", range(5))
def test_a_slow_spell_of_the_machine_changes_no_figure(monkeypatch, start):
    """On a made-up clock, the machine runs at a third of its speed for six seconds, longer than three rounds."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def costing(seconds_an_image):
        def tick(module, inputs):
            clock.now += len(inputs[0]) * seconds_an_image * (3 if start <= clock.now < start + 6 else 1)

        model = torch.nn.Identity()
        model.register_forward_pre_hook(tick)
        return TimedModel(lambda: model, (1, 1, 1))

    measured = measure_speeds({"plain": costing(0.001), "block": costing(0.002)})
    assert {name: (row["images_per_second"], row["latency_ms"]) for name, row in measured.items()} == {
        "plain": (1000, 1),
        "block": (500, 2),
    }
