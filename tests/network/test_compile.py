"""``torch.compile`` captures the projections and the experts, whatever the bags' sizes."""

from dataclasses import replace

import pytest
import torch
from helpers import NO_NOISE, gradients, loader, make_patients, small, trainer

from hypersurv import HyperSurvModule

pytestmark = pytest.mark.slow


@pytest.fixture
def backend():
    def record(graph, inputs):
        record.graphs.append(graph.code)
        return graph.forward

    record.graphs = []
    yield record
    torch.compiler.reset()


def with_bags(patients, size):
    return [replace(p, slides=torch.randn(size + n, 10)) for n, p in enumerate(patients)]


def test_a_compiled_module_trains_as_an_eager_one_and_takes_any_bag(backend):
    patients, results = make_patients(4, missing=False), []
    batches = [with_bags(patients, size) for size in (20, 31, 45, 58, 77, 90)]
    for compiled in False, True:
        torch.manual_seed(0)
        module = HyperSurvModule.from_patients(patients, small(**NO_NOISE, experts=["trans"]))
        module = torch.compile(module, backend=backend) if compiled else module
        trainer().fit(module, loader([p for batch in batches[:3] for p in batch], 4))
        graphs = len(backend.graphs)
        for batch in batches[3:]:
            module(batch).loss.backward()
        results.append(gradients(module.network))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
    assert len(backend.graphs) == graphs
    for operation in "gelu", "selu", "scaled_dot_product_attention", "tanh":
        assert any(operation in code for code in backend.graphs)
